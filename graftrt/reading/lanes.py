"""Groups of channels that carry a name or a unit."""

from __future__ import annotations

from dataclasses import dataclass

from graftcore.linear import ZERO, Linear
from graftrt.grammar.lexicon import Sense
from graftrt.reading.quantities import Quantities
from graftrt.wiring import TRIT, Wiring


@dataclass(frozen=True)
class Name:
    """Channels that say which quantity, and which of its senses, is named."""

    flag: Linear
    tags: list[Linear]
    sense: list[Linear]

    @staticmethod
    def called(stem: str, wiring: Wiring, quantities: Quantities) -> Name:
        tags = wiring.several(f"{stem} tag", quantities.tags.width)
        sense = wiring.several(f"{stem} sense", quantities.sense_code.width, TRIT)
        return Name(wiring.channel(stem), tags, sense)

    @property
    def all(self) -> list[Linear]:
        return [self.flag, *self.tags, *self.sense]

    def write(self, sense: Sense, quantities: Quantities) -> Linear:
        if not sense:
            return ZERO
        quantity = quantities.quantity(sense[0])
        code = quantities.sense_code.write(quantities.senses[quantity].index(sense), self.sense)
        return self.flag + quantities.tags.write(quantity, self.tags) + code


@dataclass(frozen=True)
class Unit:
    flag: Linear
    code: list[Linear]

    @staticmethod
    def called(stem: str, wiring: Wiring, quantities: Quantities) -> Unit:
        code = wiring.several(f"{stem} code", quantities.unit_code.width, TRIT)
        return Unit(wiring.channel(stem), code)

    @property
    def all(self) -> list[Linear]:
        return [self.flag, *self.code]

    def write(self, unit: str, quantities: Quantities) -> Linear:
        if not unit:
            return ZERO
        return self.flag + quantities.unit_code.write(quantities.unit_kind(unit), self.code)
