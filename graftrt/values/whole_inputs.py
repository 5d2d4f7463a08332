"""Read all inputs that are held as whole numbers, and note at a header which the turn gives."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from graftcore.linear import Linear, total
from graftcore.programs import Formula, Input, Kind, whole_inputs
from graftrt.text.lexer import Lexer
from graftrt.text.turns import Turns
from graftrt.values.dates import Dates
from graftrt.values.digit_strings import read_digits
from graftrt.values.findings import Findings, Slot
from graftrt.values.names import Names
from graftrt.values.sightings import Found, Labels, Sighting


class WholeInputs:
    """`given`, `hinted` and `findings` (affirmed, denied) are flags at an answer's header."""

    def __init__(self, lexer: Lexer, turns: Turns, programs: Sequence[Formula]) -> None:
        self._lexer, self._programs = lexer, programs
        self._found: dict[Hashable, Found] = {}
        self.sightings: list[tuple[str, Sighting]] = []
        wiring, given, hinted = lexer.wiring, dict[str, list[Linear]](), dict[Slot, Linear]()
        for program in programs:
            inputs = whole_inputs(program.inputs, Kind.DATE, Kind.DIGITS, Kind.ROW)
            groups: dict[Hashable, dict[int, Input]] = {}
            for slot, item in inputs.items():
                groups.setdefault(self._read(item), {})[slot] = item
            if not groups:
                continue
            wiring.instruction = "bind"
            words = {word for form in groups for word in self._found[form].words}
            labels = Labels(lexer, turns, program, inputs, words)
            for form, own in groups.items():
                self.sightings.append((program.name, seen := labels.bind(self._found[form], own)))
                given.setdefault(program.name, []).extend([seen.is_taken, *seen.nearly.values()])
                hinted |= {(program.name, s): seen.nearly[s] + seen.maybe[s] for s in own}
        wiring.instruction = "bits"
        has_flags = any(whole_inputs(program.inputs, Kind.FLAG) for program in programs)
        verdicts = Findings(lexer, programs).verdicts if has_flags else {}
        for (name, _), verdict in verdicts.items():
            given.setdefault(name, []).extend([verdict.affirmed, verdict.denied])
        wiring.instruction = "bind"
        counts = [*map(total, given.values()), *hinted.values()]
        counts += [count for own in verdicts.values() for count in (own.affirmed, own.denied)]
        found = iter(self._in_turn(turns, counts))
        self.given = {name: next(found) for name in given}
        self.hinted = {slot: next(found) for slot in hinted}
        self.findings = {slot: (next(found), next(found)) for slot in verdicts}

    def _read(self, item: Input) -> Hashable:
        """Inputs that are written alike share a reader."""
        lexer, form = self._lexer, (item.kind, item.length, item.names, item.order)
        if form not in self._found:
            lexer.wiring.instruction, stem = "bits", f"{item.kind} {len(self._found)}"
            if item.kind is Kind.DIGITS:
                self._found[form] = read_digits(lexer, item.length, stem)
            elif item.kind is Kind.DATE:
                self._found[form] = Dates(lexer, item, stem).found
            else:
                users = [
                    p
                    for p in self._programs
                    if any(x.names == item.names for x in whole_inputs(p.inputs).values())
                ]
                self._found[form] = Names(lexer, item, stem, users).found
        return form

    def _in_turn(self, turns: Turns, counts: Sequence[Linear]) -> list[Linear]:
        wiring = self._lexer.wiring
        if not counts:
            return []
        key, *flags = wiring.several("value here", len(counts) + 1)
        bank = wiring.gates("note values")
        for count, flag in zip([total(counts), *counts], [key, *flags], strict=True):
            bank.any(count, flag)
        return turns.any_of("value in turn", key, flags)
