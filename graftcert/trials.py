"""What a contract holds beside its cases: each program's tests, and the rates of its likeness."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from graftcert.certificate import LikenessRates, ProgramContract, Rate
from graftcert.evidence import Evidence
from graftcert.scoring import calls, contracts
from graftcert.scoring.prompts import is_in_scope
from graftcert.suite import Probe, user_turn
from graftcore.programs import FixedAnswer, Formula, GrowProgram, Program
from graftio.formats.delta import Delta
from graftio.models.vocabulary import Chat
from graftlang.trials import Reply, failures

_FRAMES = ("Hi! {}", "Quick question: {}", "{} Thanks.", "Sorry to bother you. {}")
_REWORDED = 200


class Trials:
    def __init__(self, evidence: Evidence, suite: Sequence[Probe], is_screened: bool) -> None:
        self._evidence, self._suite, self._is_screened = evidence, suite, is_screened
        self._deltas = [d for d in evidence.subject.deltas if isinstance(d.program, GrowProgram)]

    def added_to(self, contract: ProgramContract, delta: Delta) -> ProgramContract:
        program, holds = delta.program, contract["pass"]
        if tests := delta.contracts.get("tests"):
            failed = [
                f.of(program)
                for f in failures(program, tests, lambda chat, _: self._ask([chat])[0])
            ]
            contract, holds = (
                contract | {"tests": {"cases": len(tests), "failed": failed}},
                holds and not failed,
            )
        if program.likeness:
            gate: LikenessRates = {"hits": self._hits(delta), "strays": self._strays(program)}
            contract, holds = contract | {"likeness": gate}, holds and gate["strays"]["pass"]
        return contract | {"pass": holds}

    def _hits(self, delta: Delta) -> dict[str, Rate]:
        """By where the wordings come from. The fit saw none of them. A hedged answer counts."""
        program = delta.program
        if not (isinstance(program, FixedAnswer) and program.likeness):
            return {}
        rows = [
            (t, a)
            for a, some in zip(program.texts, program.likeness.examples, strict=True)
            for t in some
        ]
        seen, steps = (
            {text for text, _ in rows},
            [test[0] for test in delta.contracts.get("tests", [])],
        )
        kinds: dict[str, list[tuple[Chat | str, str]]] = {
            "the suite": [(p.content, p.expect) for p in self._suite if p.expect in program.texts],
            "its tests": [(user_turn(s["ask"]), s["expect"]) for s in steps if "expect" in s],
            "examples in a frame": [
                (user_turn(_FRAMES[n % len(_FRAMES)].format(text)), answer)
                for n, (text, answer) in enumerate(self._evidence.lot(rows, _REWORDED))
            ],
        }
        rates: dict[str, Rate] = {}
        for kind, cases in kinds.items():
            if unseen := [
                (c, a) for c, a in cases if isinstance(c, str) or c[-1]["content"] not in seen
            ]:
                replies = self._ask([content for content, _ in unseen])
                right = sum(
                    reply.answer in program.forms_of(answer)
                    for reply, (_, answer) in zip(replies, unseen, strict=True)
                )
                rates[kind] = {
                    "cases": len(unseen),
                    "right": right,
                    "ci95": contracts.interval(right, len(unseen)),
                }
        return rates

    def _strays(self, program: Program) -> Rate:
        """It passes unless the whole interval is above the bound."""
        assert program.likeness
        fired = [probe.id for probe, reply in self._ordinary if reply.program == program.name]
        bound = program.likeness.stray_bound
        ci95 = contracts.interval(len(fired), len(self._ordinary)) if self._ordinary else [0.0, 1.0]
        return {
            "cases": len(self._ordinary),
            "fired": fired,
            "ci95": ci95,
            "bound": bound,
            "pass": ci95[0] <= bound,
        }

    @cached_property
    def _ordinary(self) -> list[tuple[Probe, Reply]]:
        programs = [delta.program for delta in self._deltas]
        probes = [
            probe
            for probe in self._suite
            if not (
                isinstance(probe.content, str)
                or probe.expect
                or is_in_scope(programs, probe.content[-1]["content"])
            )
        ]
        return list(zip(probes, self._ask([probe.content for probe in probes]), strict=True))

    def _ask(self, chats: Sequence[Chat | str]) -> list[Reply]:
        if self._is_screened:
            results = self._evidence.screen.screen(chats)
            return [
                self._reply(contracts.unthought(r.answer), r.program) if r.answer else Reply(None)
                for r in results
            ]
        evidence, room = self._evidence, max(map(contracts.room_for, self._deltas))
        engine = evidence.server or evidence.engine(evidence.subject.dtypes[0])
        named = self._speakers(chats)
        said = iter(
            engine.answer(
                [c for c, name in zip(chats, named, strict=True) if name != ""], room + 64
            )
        )
        return [
            Reply(None) if name == "" else self._reply(contracts.unthought(next(said)), name)
            for name in named
        ]

    def _speakers(self, chats: Sequence[Chat | str]) -> list[str | None]:
        """An empty name is the host's, and there is None if only the text can tell."""
        if not self._evidence.proof.holds:
            return [None] * len(chats)
        return [(r.answer and r.program) or "" for r in self._evidence.screen.screen(chats)]

    def _reply(self, text: str, name: str | None) -> Reply:
        name = name or next((d.program.name for d in self._deltas if _says(d, text)), None)
        program = next((d.program for d in self._deltas if d.program.name == name), None)
        if isinstance(program, Formula) and program.call:
            return Reply(text, program=name, call=calls.call_in(text, program.call.name))
        return Reply(text if name or text.startswith("No result.") else None, program=name)


def _says(delta: Delta, text: str) -> bool:
    call = delta.program.call if isinstance(delta.program, Formula) else None
    return bool(call and text == call.question) or contracts.fields_in(delta, text) is not None


def claimed_by_meaning(evidence: Evidence, probes: Sequence[Probe]) -> set[str]:
    """Probes that a likeness or a fallback answers. Its own contract counts those."""
    programs = [d.program for d in evidence.subject.deltas if not d.program.scope.phrases]
    if not (programs and evidence.proof.holds):
        return set()
    screen = evidence.screen
    outputs = screen.outputs(screen.vocabulary.tokens_of_all([probe.content for probe in probes]))
    return {
        probe.id
        for probe, output in zip(probes, outputs, strict=True)
        if not isinstance(probe.content, str) and screen.is_answered_by(output, programs)
    }
