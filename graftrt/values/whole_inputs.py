"""Read the dates, strings of digits and names of a link. Each is held as one whole number."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from graftcore.programs import Formula, Input, Kind, whole_inputs
from graftrt.grammar.marks import Marks
from graftrt.text.lexer import Lexer
from graftrt.values.dates import Dates
from graftrt.values.digit_strings import read_digits
from graftrt.values.names import Names
from graftrt.values.sightings import Found, Sighting, bind


def read_wholes(
    lexer: Lexer, marks: Marks, programs: Sequence[Formula]
) -> list[tuple[str, Sighting]]:
    """Inputs that are written alike share a reader."""
    readers: dict[Hashable, Found] = {}
    sightings = []
    for program in programs:
        groups: dict[Hashable, dict[int, Input]] = {}
        for slot, item in whole_inputs(program.inputs, Kind.DATE, Kind.DIGITS, Kind.ROW).items():
            if (form := (item.kind, item.length, item.names, item.order)) not in readers:
                lexer.wiring.instruction = "bits"
                readers[form] = _read(lexer, item, f"{item.kind} {len(readers)}", programs)
            groups.setdefault(form, {})[slot] = item
        lexer.wiring.instruction = "bind"
        sightings += [
            (program.name, bind(lexer.wiring, marks, program.name, readers[form], own))
            for form, own in groups.items()
        ]
    return sightings


def _read(lexer: Lexer, item: Input, stem: str, programs: Sequence[Formula]) -> Found:
    if item.kind is Kind.DIGITS:
        return read_digits(lexer, item.length, stem)
    if item.kind is Kind.DATE:
        return Dates(lexer, item, stem).found
    users = [p for p in programs if any(x.names == item.names for x in p.inputs)]
    return Names(lexer, item, stem, users).found
