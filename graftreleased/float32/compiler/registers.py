"""Values held in registers, their error bounds, and the steps that compute them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graftcore.hashing import digest
from graftcore.linear import ONE, TRUE, ZERO, Linear, channel
from graftcore.opcodes import VETO
from graftio.formats.lowered import Step
from graftlang.intervals import Interval
from graftreleased.float32.compiler.curves import ULP

Term = tuple[Linear, Linear, float]  # gate, up, weight


@dataclass(frozen=True)
class Value:
    """`form` is off from the true value `v` by at most `absolute + relative * |v|`."""

    form: Linear
    range: Interval
    absolute: float = 0.0
    relative: float = 0.0

    @property
    def worst(self) -> float:
        return float(self.absolute + self.relative * self.range.largest)

    def scaled(self, factor: float) -> Value:
        relative = self.relative + 2 * ULP * (abs(factor) != 1)
        return Value(
            self.form * factor, self.range.times(factor), self.absolute * abs(factor), relative
        )

    def strain(self, absolute: float, relative: float) -> float:
        """The largest share of an allowance of `max(absolute, relative * |v|)` that is used."""
        size = float(np.clip(absolute / relative, self.range.smallest, self.range.largest))
        return (self.absolute + self.relative * size) / max(absolute, relative * size)


def sum_error(parts: Sequence[Value], offset: float) -> tuple[float, float]:
    """Relative errors stay relative only as far as the terms cannot cancel."""
    parts = [*parts, Value(ZERO, Interval(offset, offset), 0, ULP)]
    lost = ULP * np.log2(len(parts))
    plain = sum(part.worst + lost * float(part.range.largest) for part in parts)
    sizes = [float(part.range.largest) for part in parts]
    if all(p.range.low >= 0 for p in parts) or all(p.range.high <= 0 for p in parts):
        absolute, relative = sum(p.absolute for p in parts), max(p.relative for p in parts) + lost
    else:
        main = parts[sizes.index(max(sizes))]
        relative, rest = main.relative + lost, sum(sizes) - max(sizes)
        absolute = plain - relative * max(sizes) + relative * rest
        if 4 * rest > max(sizes):
            return float(plain), 0.0
    if absolute + relative * sum(sizes) > 8 * plain:
        return float(plain), 0.0
    return float(absolute), float(relative)


def product_error(a: Value, b: Value) -> tuple[float, float]:
    absolute, relative = a.absolute * b.absolute, 3 * ULP
    for own, other in ((a, b), (b, a)):
        relative += own.relative
        if own.absolute <= 2e-5 * own.range.smallest:
            relative += own.absolute / max(float(own.range.smallest), 1e-300)
        else:
            absolute += own.absolute * float(other.range.largest)
    return absolute, relative


class Registers:
    def __init__(self, fuse: bool) -> None:
        """With `fuse`, neurons write straight into the sum that needs them, saving a stage."""
        self.steps: dict[str, Step] = {}
        self.fuse = fuse

    def stage(self, form: Linear) -> int:
        return max(
            (self.steps[name].stage for name in form.channels if name in self.steps), default=0
        )

    def add(
        self,
        kind: str,
        terms: Iterable[Term],
        bound: float,
        *,
        name: object = None,
        stage: int | None = None,
        whole: bool = False,
    ) -> Linear:
        weights: dict[tuple[Linear, Linear], float] = {}
        for gate, up, weight in terms:
            key = _float32(gate), _float32(up)
            weights[key] = weights.get(key, 0.0) + weight
        neurons = tuple(
            (g, u, float(np.float32(w))) for (g, u), w in weights.items() if u and np.float32(w)
        )
        if not neurons:
            return ZERO
        if stage is None:
            stage = 1 + max(self.stage(form) for gate, up, _ in neurons for form in (gate, up))
        register = f"{kind} {digest([repr(name or neurons), stage, whole])[:12]}"
        self.steps.setdefault(
            register, Step(register, stage, kind, neurons, float(f"{bound:.3g}"), whole)
        )
        return channel(register)

    def ready(self, form: Linear) -> int:
        """The first stage at which `terms` can compute the form."""
        return max(
            [1, *(self.stage(channel(name)) + (not self._fusable(name)) for name in form.channels)]
        )

    def terms(self, form: Linear, stage: int, veto: Linear = ZERO) -> list[Term]:
        """Neurons of one stage that add up to `form`, or to 0 wherever `veto` is above 0."""
        fused = [
            name
            for name in form.channels
            if self._fusable(name) and self.steps[name].stage == stage
        ]
        rest = Linear({name: w for name, w in form.terms.items() if name not in fused})
        terms = [(TRUE, rest, 1.0)]
        for name in fused:
            terms += [(gate, up, w * form.terms[name]) for gate, up, w in self.steps[name].neurons]
        return [(gate - VETO * veto, up, weight) for gate, up, weight in terms]

    def needed(self, forms: Iterable[Linear]) -> list[Step]:
        """The steps behind `forms`, each after those it reads."""
        wanted = {name for form in forms for name in form.channels}
        for step in reversed(self.steps.values()):
            if step.register in wanted:
                wanted.update(
                    name for gate, up, _ in step.neurons for name in (*gate.terms, *up.terms)
                )
        return [step for step in self.steps.values() if step.register in wanted]

    def _fusable(self, name: str) -> bool:
        return self.fuse and name in self.steps and not self.steps[name].whole


def _float32(form: Linear) -> Linear:
    ordered = sorted(form.terms.items(), key=lambda term: (term[0] == ONE, term[0]))
    return Linear({name: float(np.float32(weight)) for name, weight in ordered})
