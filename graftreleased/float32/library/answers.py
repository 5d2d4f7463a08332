"""What a program with inputs says: its result, or why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear, channel, channels, total
from graftcore.opcodes import Circuit, Within
from graftio.formats.lowered import Lowered
from graftio.models.vocabulary import Vocabulary
from graftreleased.float32.library import slots as faults
from graftreleased.float32.library.emitter import Emitter, Segment, lookup
from graftreleased.float32.library.scope import Scopes
from graftreleased.float32.library.slots import Slots
from graftreleased.float32.library.turns import HEAD_START, Turns

NO_RESULT = "No result."
REASONS = {
    faults.MISSING: "Missing",
    faults.OUT_OF_RANGE: "Out of range",
    faults.BAD_UNIT: "Unsupported unit",
    faults.AMBIGUOUS: "Ambiguous",
}
IMPRECISE = f"{NO_RESULT} This calculation needs the model to run in full precision."
TOO_LONG = f"{NO_RESULT} The message is too long."
_MUTE = 256


@dataclass(frozen=True)
class Script:
    """The segments to say when `mode` is on, for one program or (with no name) for all."""

    program: str
    mode: str
    segments: list[Segment]


def scripts(vocabulary: Vocabulary, programs: Sequence[Lowered]) -> list[Script]:
    def text(words: str, shown: Linear | None = None) -> Segment:
        tokens = vocabulary.encode(words)
        return Segment(tokens) if shown is None else Segment(tokens, shown=shown)

    end = Segment((vocabulary.markers.end,))
    found = [
        Script("", "imprecise", [text(IMPRECISE), end]),
        Script("", "long", [text(TOO_LONG), end]),
    ]
    for program in programs:
        result = [
            text(piece.text, piece.shown) if piece.text else Segment((), piece.digit, piece.shown)
            for piece in program.answer
        ]
        refusal = [text(NO_RESULT)]
        for slot, item in enumerate(program.inputs):
            kinds = [
                k for k in REASONS if not item.choices or k in (faults.MISSING, faults.AMBIGUOUS)
            ]
            refusal += [text(f" {REASONS[kind]}:", _fault(slot, kind)) for kind in kinds]
            refusal.append(
                text(f" {item.spoken_name}.", total(_fault(slot, kind) for kind in kinds))
            )
        found += [
            Script(program.name, "result", [*result, end]),
            Script(program.name, "refusal", [*refusal, end]),
        ]
    return found


def longest(script: Script) -> int:
    """An input has one fault at most, so only its longest reason counts."""
    reasons: dict[str, int] = {}
    others = 0
    for segment in script.segments:
        names = segment.shown.channels
        if script.mode == "refusal" and len(names) == 1:
            slot = names[0].rpartition(":")[0]
            reasons[slot] = max(reasons.get(slot, 0), len(segment.tokens))
        else:
            others += len(segment.tokens) or 1
    return others + sum(reasons.values())


class Answers:
    def __init__(
        self,
        circuit: Circuit,
        turns: Turns,
        scopes: Scopes,
        slots: Slots,
        imprecise: Linear,
        length: int,
    ) -> None:
        self._turns, self._length, self._code = turns, length, scopes.code
        sight = turns.reach - 2 * HEAD_START
        (complete,) = circuit.fetch(
            "whole turn", Within(sight), turns.user, [turns.user], shift=sight, late=True
        )
        engaged, rough, long = state = channels("state", 3)
        bank = circuit.bank("engage", late=True)
        for conditions, target in (
            ([], engaged),
            ([imprecise], rough),
            ([1 - imprecise, 1 - complete], long),
        ):
            unmet = _MUTE * total(1 - c for c in (turns.answer, 1 - scopes.blocked, *conditions))
            bank.kink(slots.given - unmet, target)
            bank.kink(slots.given - 1 - unmet, -target)
        engaged, rough, long, *status = turns.latch("verdict", [*state, *slots.status], length)
        judged = engaged - rough - long
        self._modes = {"imprecise": rough, "long": long, "result": channel("result")}
        self._modes["refusal"] = judged - self._modes["result"]
        bank = circuit.bank("verdict")
        bank.kink(1 - total(status) - _MUTE * (1 - judged), self._modes["result"])
        for slot, value in enumerate(status):
            kinds = [faults.verdict(number) for number in range(faults.MAX_STATUS + 1)]
            table = [_fault(slot, kind) if kind else ZERO for kind in kinds]
            lookup(bank, value, table, _MUTE * (1 - judged))

    def hold(self, all_scripts: Sequence[Script], registers: dict[str, str]) -> dict[str, str]:
        """Latch the digits. Returns the channel from which each register is then read."""
        forms = [f for s in all_scripts for seg in s.segments for f in (seg.digit, seg.shown)]
        used = {
            name: registers[name] for form in forms for name in form.channels if name in registers
        }
        lanes = sorted(set(used.values()))
        held = self._turns.latch("digits", [channel(lane) for lane in lanes], self._length)
        return {name: held[lanes.index(lane)].channels[0] for name, lane in used.items()}

    def say(
        self, emitter: Emitter, script: Script, chosen: list[Linear], held: dict[str, str]
    ) -> None:
        conditions = [self._modes[script.mode]]
        if script.program:
            conditions.append(self._code.matches(script.program, chosen))
        segments = [
            Segment(s.tokens, s.digit.renamed(held), s.shown.renamed(held)) for s in script.segments
        ]
        emitter.compose(segments, conditions, script.program)


def _fault(slot: int, kind: int) -> Linear:
    return channel(f"fault {slot}:{kind}")
