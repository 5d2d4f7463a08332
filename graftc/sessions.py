"""Ask programs without linking them, or a linked model: `--run`, `--explain` and `--test`."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graftc import summaries
from graftc.api import program_for
from graftc.grow.explanation import explain
from graftc.grow.simulator import Outcome, Simulator
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftcore.programs import GrowProgram, Program
from graftio import cli, files
from graftio.formats.gguf_record import is_gguf
from graftio.models.checkpoint import Checkpoint, find_checkpoint
from graftio.models.vocabulary import Chat, user_turn
from graftlang.trials import HOST_REPLY, Test, failures
from graftld import rules
from graftld.api import linked_in
from graftrt import LIBRARY_VERSION

_HOST_TOKENS = 96


class Session:
    def __init__(
        self, programs: Sequence[Program], checkpoint: Checkpoint, ranked: Sequence[str]
    ) -> None:
        for name in set(ranked) - {program.name for program in programs}:
            raise GraftError(f"--priority names `{name}`, which is not among the programs")
        speaking = sorted((p for p in programs if isinstance(p, GrowProgram)), key=lambda p: p.name)
        if not speaking:
            raise GraftError(
                "no program here is of the placement `grow`", fix="ask the model itself"
            )
        speaking.sort(key=lambda p: ranked.index(p.name) if p.name in ranked else len(ranked))
        self.simulator = Simulator(speaking, checkpoint.vocabulary, ranked)
        self.tests: dict[str, list[Test]] = {}
        self._model: Any = None

    @staticmethod
    def of_programs(
        programs: Sequence[Program], model: str | Path, ranked: Sequence[str]
    ) -> Session:
        """Only the tokenizer is needed."""
        raise_all(list(rules.check_claims([(f"{p.name}.graft", p) for p in programs], ranked)))
        return Session(programs, find_checkpoint(model, weights=False), ranked)

    @staticmethod
    def of_link(path: str, device: str) -> Session:
        """A folder's answers come from its weights. The interpreter says why."""
        from graftio.inference.generation import Generator, load_model

        record, deltas = linked_in(path)
        checkpoint = find_checkpoint(
            record["base"]["model"] if is_gguf(path) else path, weights=False
        )
        programs = [program_for(delta, LIBRARY_VERSION) for delta in deltas]
        session = Session(programs, checkpoint, record["priority"])
        session.tests = {d.program.name: d.contracts.get("tests", []) for d in deltas}
        if not is_gguf(path):
            session._model = Generator(
                load_model(Path(path), "auto", device), checkpoint.vocabulary
            )
        return session

    def ask(self, chat: Chat, guess: str = "") -> Outcome:
        outcome = self.simulator.ask(chat, guess)
        if self._model is None or outcome.answer is None:
            return outcome
        return replace(
            outcome,
            answer=self._generated(chat, len(self._model.vocabulary.encode(outcome.answer)) + 8),
        )

    def failed_tests(self) -> Iterator[Diagnostic]:
        for name, program in self.simulator.programs.items():
            for failure in failures(program, self.tests.get(name, []), self.ask):
                yield Diagnostic(failure.of(program))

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
        vocabulary = self._model.vocabulary
        text: str = self._model.generate([vocabulary.prompt(chat)], tokens)[0]
        return text.removeprefix(vocabulary.decode(vocabulary.no_thoughts))


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        cli.waiting.set()
        line = sys.stdin.buffer.readline(files.MAX_PROMPT_BYTES)
        if not line:
            return
        yield line.decode("utf-8-sig", errors="replace").strip()
