"""Ask programs without linking them, or a linked model: `--run`, `--explain` and `--test`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graftc import summaries
from graftc.grow import passes
from graftc.grow.explanation import explain
from graftc.projects import DEFAULT_TOKENIZER, Project
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftcore.programs import GrowProgram, Program
from graftio import cli, files
from graftio.inference.generation import Generator, load_model
from graftio.models.host import open_model
from graftio.models.vocabulary import Chat, user_turn
from graftlang.trials import HOST_REPLY, Reply, failures
from graftrt.claims import check_claims
from graftrt.simulator import Outcome, Simulator

_HOST_TOKENS = 96


class Session:
    def __init__(self, project: Project, model: str | Path | None, priority: Sequence[str]) -> None:
        self._project, ranked = project, list(dict.fromkeys([*priority, *project.priority]))
        programs: list[tuple[str, Program]] = [(path, d.program) for path, d in project.deltas]
        programs += [(unit.path, passes.lower(unit.source).program) for unit in project.units]
        raise_all(list(check_claims(programs, ranked)))
        for name in set(ranked) - {program.name for _, program in programs}:
            fix = f"name one of: {', '.join(program.name for _, program in programs)}"
            raise GraftError(f"--priority names `{name}`, which is not among the programs", fix=fix)
        speaking = [program for _, program in programs if isinstance(program, GrowProgram)]
        if not speaking:
            fix = "ask the model itself"
            raise GraftError("no program here is of the placement `grow`", fix=fix)
        speaking.sort(key=lambda p: ([*ranked, p.name].index(p.name), p.name))
        checkpoint = open_model(model or project.model or DEFAULT_TOKENIZER, weights=False)
        self.simulator = Simulator(speaking, checkpoint.vocabulary, ranked)
        self._model: Generator | None = None

    def answer_from(self, folder: Path, device: str) -> None:
        """From now on the answers come from these weights. The interpreter says why."""
        self._model = Generator(load_model(folder, "auto", device), self.simulator.vocabulary)

    def ask(self, chat: Chat, guess: str = "") -> Outcome:
        outcome = self.simulator.ask(chat, guess)
        if self._model is None or outcome.answer is None:
            return outcome
        room = len(self._model.vocabulary.encode(outcome.answer)) + 8
        answer = self._generated(chat, room)
        call = outcome.call and self._model.vocabulary.calling.parse(answer)
        return replace(outcome, answer=answer, call=call)

    def reply(self, conversation: str | Sequence[str] | Chat) -> Reply:
        """To the last turn. Between two turns that are mere text, the first one's answer stands."""
        chat: Chat = []
        turns: Any = conversation if isinstance(conversation, list | tuple) else [conversation]
        for turn in turns:
            if not (isinstance(turn, str) or _is_message(turn)):
                fix = 'pass a text, a list of texts, or messages with "role" and "content"'
                raise GraftError(f"{turn!r} is not a turn of a conversation", fix=fix)
            if isinstance(turn, str) and chat and chat[-1]["role"] == "user":
                chat.append({"role": "assistant", "content": self.ask(chat).answer or HOST_REPLY})
            chat += user_turn(turn) if isinstance(turn, str) else [turn]
        if not chat:
            raise GraftError("a conversation has no turn")
        outcome = self.ask(chat)
        return Reply(outcome.answer, outcome.program, outcome.inputs, outcome.faults, outcome.call)

    def run_tests(self) -> int:
        """Returns how many there are."""
        sources = [unit.source for unit in self._project.units]
        deltas = [d for _, d in self._project.deltas if isinstance(d.program, GrowProgram)]
        stored = [(delta.program, delta.contracts.get("tests", [])) for delta in deltas]
        faults = [fault for source in sources for fault in passes.failed_tests(source, self.ask)]
        for program, tests in stored:
            faults += [Diagnostic(f.of(program)) for f in failures(program, tests, self.ask)]
        raise_all(faults)
        return sum(len(source.tests) for source in sources) + sum(len(t) for _, t in stored)

    def run(self, chat: Chat, explains: bool) -> summaries.Result:
        outcome = self.ask(chat)
        hosts = (
            self._generated(chat, _HOST_TOKENS) if self._model and outcome.answer is None else None
        )
        return summaries.answered(
            outcome, explain(self.simulator, outcome) if explains else None, hosts
        )

    def converse(self, explains: bool, as_json: bool) -> None:
        """A line of stdin is a turn, and an empty one starts a new conversation."""
        chat: Chat = []
        for line in _lines():
            chat = [*chat, *user_turn(line)] if line else []
            if chat:
                result, text = self.run(chat, explains)
                chat.append(
                    {
                        "role": "assistant",
                        "content": result["answer"] or result.get("host") or HOST_REPLY,
                    }
                )
                print(json.dumps(result, ensure_ascii=False) if as_json else text, flush=True)

    def _generated(self, chat: Chat, tokens: int) -> str:
        assert self._model
        vocabulary = self._model.vocabulary
        text = self._model.generate([vocabulary.prompt(chat)], tokens)[0]
        return text.removeprefix(vocabulary.decode(vocabulary.thoughts_left))


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        cli.waiting.set()
        line = sys.stdin.buffer.readline(files.MAX_PROMPT_BYTES)
        if not line:
            return
        yield line.decode("utf-8-sig", errors="replace").strip()


def _is_message(turn: object) -> bool:
    keys = "role", "content"
    return isinstance(turn, dict) and all(isinstance(turn.get(key), str) for key in keys)
