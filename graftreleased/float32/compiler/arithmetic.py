"""Choose the cheapest curves that meet the printed precision, and lower the whole answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from graftc.front.source import Field, Source
from graftcore.contracts import RELATIVE_PROMISE
from graftcore.errors import GraftError
from graftcore.hashing import digest
from graftio.formats.lowered import Piece, Step
from graftlang.algebra import Expr, Unbounded, as_number
from graftreleased.float32.compiler.curves import Quality
from graftreleased.float32.compiler.digits import spell
from graftreleased.float32.compiler.lowering import Lowering

MAX_STAGES = 24
_FREE_STAGES = 4  # these run while the inputs are still being checked, so fusing gains nothing
_AIM = 0.1  # of the promise, so that the last digit is nearly always the right one
_TOLERANCES = [2.0**-bits for bits in (9, 12, 15, 18, 21, 24)]
_FLOORS = [2.0**-bits for bits in (0, 10, 20, 30)]


@dataclass(frozen=True)
class Arithmetic:
    lowering: Lowering
    answer: tuple[Piece, ...]
    steps: tuple[Step, ...]
    strains: dict[Field, float]  # the share of the promise that each field's bound uses

    @property
    def neurons(self) -> int:
        return sum(len(step.neurons) for step in self.steps)

    @property
    def stages(self) -> int:
        return max((step.stage for step in self.steps), default=0)

    @property
    def strain(self) -> float:
        return max([self.lowering.tie_strain, *(strain / _AIM for strain in self.strains.values())])

    def fingerprint(self, expr: Expr) -> str:
        """A digest of the neurons that compute `expr`, or "" if they are not in the program."""
        try:
            form = self.lowering.value(as_number(expr)).form
        except Unbounded:  # too large to hold, so it exists only inside a curve
            return ""
        steps = self.lowering.registers.needed([form])
        if not set(steps) <= set(self.steps):
            return ""
        return digest([repr(form), sorted(repr(step.neurons) for step in steps)])[:16]


def lower_answer(source: Source, settled: Mapping[Expr, Quality]) -> Arithmetic:
    settled = {as_number(expr): quality for expr, quality in settled.items()}

    def attempt(quality: Quality) -> Arithmetic:
        plain = _lower(source, Lowering(quality, False, settled))
        if plain.stages <= _FREE_STAGES or settled:
            return plain
        return _lower(source, Lowering(quality, True, settled))

    attempts = [attempt(Quality(_TOLERANCES[0], _FLOORS[0]))]
    if attempts[0].lowering.has_curves:
        for floor in _FLOORS:
            previous = float("inf")
            for tolerance in _TOLERANCES:
                attempts.append(attempt(Quality(tolerance, floor)))
                if not 1 < attempts[-1].strain < 0.7 * previous:
                    break
                previous = attempts[-1].strain
    # Where float32 itself is the limit, more knots than it takes to get near it are wasted.
    least = min(result.strain for result in attempts)
    enough = max(1, 1.3 * least, min(2 * least, 1 / _AIM))
    best = min((r for r in attempts if r.strain <= enough), key=lambda r: (r.stages, r.neurons))
    if best.stages > MAX_STAGES:
        raise GraftError(
            f"the formula is {best.stages} operations deep, and the limit is {MAX_STAGES}",
            source.document.key("let"),
            "simplify it: each level of nesting adds a layer to the model",
        )
    return best


def _lower(source: Source, lowering: Lowering) -> Arithmetic:
    pieces: list[Piece] = []
    strains = {}
    for part in source.say:
        if isinstance(part, str):
            pieces.append(Piece(part))
            continue
        try:
            pieces += spell(part, lowering)
            strains[part] = lowering.value(part.expr).strain(part.unit / 2, RELATIVE_PROMISE)
        except Unbounded as error:
            fix = "narrow the inputs' `range`, print fewer decimals, or use min() or clamp()"
            raise GraftError(str(error), source.where(part.name), fix) from error
    steps = lowering.registers.needed(
        form for piece in pieces for form in (piece.digit, piece.shown)
    )
    return Arithmetic(lowering, tuple(pieces), tuple(steps), strains)
