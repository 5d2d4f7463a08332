"""Groups of channels that carry a name or a unit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graftcore.linear import ZERO, Linear
from graftcore.opcodes import Latest
from graftrt.reading.glossary import Glossary, Meaning
from graftrt.wiring import TRIT, Wiring

NEARBY = Latest(32)  # how far a label may stand from its number, and a number from its unit


@dataclass(frozen=True)
class Name:
    """Channels that say which quantity, and which of its meanings, is named."""

    flag: Linear
    tags: list[Linear]
    sense: list[Linear]

    @staticmethod
    def called(stem: str, wiring: Wiring, glossary: Glossary) -> Name:
        tags = wiring.several(f"{stem} tag", glossary.tags.width)
        sense = wiring.several(f"{stem} sense", glossary.senses.width, TRIT)
        return Name(wiring.channel(stem), tags, sense)

    @property
    def all(self) -> list[Linear]:
        return [self.flag, *self.tags, *self.sense]

    def write(self, meaning: Meaning, glossary: Glossary) -> Linear:
        if not meaning:
            return ZERO
        tags = glossary.tags.write(glossary.quantity(meaning[0][:2]), self.tags)
        return self.flag + tags + glossary.senses.write(glossary.sense(meaning), self.sense)


@dataclass(frozen=True)
class Unit:
    flag: Linear
    code: list[Linear]

    @staticmethod
    def called(stem: str, wiring: Wiring, glossary: Glossary) -> Unit:
        return Unit(
            wiring.channel(stem), wiring.several(f"{stem} code", glossary.unit_code.width, TRIT)
        )

    @property
    def all(self) -> list[Linear]:
        return [self.flag, *self.code]

    def write(self, unit: str, glossary: Glossary) -> Linear:
        return (
            self.flag + glossary.unit_code.write(glossary.unit_kind(unit), self.code)
            if unit
            else ZERO
        )


class Seen:
    """What a token sees of the nearest key: `seen[channel]` is that channel there."""

    def __init__(
        self,
        wiring: Wiring,
        name: str,
        key: Linear,
        values: Sequence[Linear],
        kernel: Latest = NEARBY,
    ) -> None:
        values = [value for value in dict.fromkeys(values) if value]
        targets = wiring.look(name, kernel, key, values) if values else []
        self._targets = {ZERO: ZERO} | dict(zip(values, targets, strict=True))

    def __getitem__(self, value: Linear) -> Linear:
        return self._targets[value]

    def each(self, values: Sequence[Linear]) -> list[Linear]:
        return [self[value] for value in values]
