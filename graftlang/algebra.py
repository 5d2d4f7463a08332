"""Formulas simplified in floating point, to find their ranges and their smooth parts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add, mul

import numpy as np

from graftcore.hashing import digest
from graftlang.intervals import Interval, Jet

MAX_HEIGHT = 100
SMOOTH = ("sum", "product", "ln", "exp")
CONDITIONS = ("at most 0", "below 0", "is", "and", "not")
_SLICES = 512


class Unbounded(Exception):
    """The formula is undefined, or too large, somewhere in its inputs' ranges."""


@dataclass(frozen=True)
class Expr:
    """`numbers` holds a sum's constant then its weights, a product's exponents, and so on."""

    key: str
    op: str = field(compare=False)
    args: tuple[Expr, ...] = field(compare=False, repr=False)
    numbers: tuple[float, ...] = field(compare=False)
    low: float = field(compare=False)
    high: float = field(compare=False)
    height: int = field(compare=False)
    # The one subformula, if any, of which this is a smooth function.
    base: Expr | None = field(compare=False, repr=False)

    @property
    def range(self) -> Interval:
        return Interval(self.low, self.high)

    @property
    def is_constant(self) -> bool:
        return self.op == "sum" and not self.args

    @property
    def terms(self) -> list[tuple[Expr, float]]:
        return list(zip(self.args, self.numbers[self.op == "sum" :], strict=True))


def _node(op: str, args: Sequence[Expr], numbers: Sequence[float], span: Interval) -> Expr:
    bases = {arg.base or arg for arg in args}
    base = bases.pop() if op in SMOOTH and len(bases) == 1 else None
    numbers = tuple(map(float, numbers))
    key = digest([op, [arg.key for arg in args], [f"{n:.12g}" for n in numbers]])[:16]
    height = 1 + max((arg.height for arg in args), default=0)
    low, high = float(span.low), float(span.high)
    if base and len(args) > 1:  # the variable occurs twice, so thin slices give a tighter range
        edges = np.linspace(base.low, base.high, _SLICES + 1)
        draft = Expr(key, op, tuple(args), numbers, low, high, height, base)
        values = jet(draft, base, Interval(edges[:-1], edges[1:])).terms[0]
        low, high = max(low, float(values.low.min())), min(high, float(values.high.max()))
    if height > MAX_HEIGHT:
        raise Unbounded(f"this formula is nested more than {MAX_HEIGHT} deep")
    if not (math.isfinite(low) and math.isfinite(high)):
        raise Unbounded("this can be too large to compute")
    return Expr(key, op, tuple(args), numbers, low, high, height, base)


def jet(expr: Expr, base: Expr, over: Interval) -> Jet:
    """Bounds on a smooth `expr` and its derivatives while `base` stays within `over`."""
    known = {base: Jet.variable(over)}

    def of(node: Expr) -> Jet:
        if node not in known:
            if node.op == "sum":
                parts = (of(arg) * Jet.constant(weight) for arg, weight in node.terms)
                known[node] = reduce(add, parts, Jet.constant(node.numbers[0]))
            elif node.op == "product":
                known[node] = reduce(mul, (of(arg).power(power) for arg, power in node.terms))
            else:
                known[node] = of(node.args[0]).ln() if node.op == "ln" else of(node.args[0]).exp()
        return known[node]

    with np.errstate(all="ignore"):
        return of(expr)


def number(value: float) -> Expr:
    return _node("sum", (), (value,), Interval(value, value))


def variable(slot: int, low: float, high: float) -> Expr:
    return _node("input", (), (slot, low, high), Interval(low, high))


def weighted(terms: Iterable[tuple[Expr, float]], offset: float = 0.0) -> Expr:
    weights: dict[Expr, float] = {}
    for term, factor in terms:
        offset += factor * term.numbers[0] if term.op == "sum" else 0
        for arg, weight in term.terms if term.op == "sum" else [(term, 1.0)]:
            weights[arg] = weights.get(arg, 0.0) + factor * weight
    kept = sorted(((a, w) for a, w in weights.items() if w), key=lambda term: term[0].key)
    if len(kept) == 1 and kept[0][1] == 1 and not offset:
        return kept[0][0]
    if len(kept) == 1 and _is_table(kept[0][0]):
        condition, *arms = kept[0][0].args
        return select(condition, *(weighted([(arm, kept[0][1])], offset) for arm in arms))
    with np.errstate(all="ignore"):
        span = reduce(add, (arg.range.times(w) for arg, w in kept), Interval(offset, offset))
    return _node("sum", [arg for arg, _ in kept], [offset, *(w for _, w in kept)], span)


def product(factors: Iterable[tuple[Expr, float]]) -> Expr:
    scale, powers = np.float64(1), dict[Expr, float]()
    pending = list(factors)
    for factor, power in pending:
        _require_power(factor, power)
    with np.errstate(all="ignore"):
        while pending:
            factor, power = pending.pop()
            splits = power == round(power) or all(arg.low >= 0 for arg in factor.args)
            if factor.is_constant:
                scale *= np.float_power(factor.low, power)
            elif factor.op == "sum" and len(factor.args) == 1 and not factor.numbers[0] and splits:
                scale *= np.float_power(factor.numbers[1], power)
                pending.append((factor.args[0], power))
            elif factor.op == "product" and splits:
                pending += [(arg, own * power) for arg, own in factor.terms]
            elif _is_table(factor) and power != 1:
                condition, *arms = factor.args
                pending.append((select(condition, *(product([(a, power)]) for a in arms)), 1))
            else:
                powers[factor] = powers.get(factor, 0.0) + power
        kept = sorted(((a, p) for a, p in powers.items() if p), key=lambda term: term[0].key)
        span = reduce(mul, (arg.range.power(p) for arg, p in kept), Interval(1.0, 1.0))
    if not kept:
        return number(float(scale))
    plain = len(kept) == 1 and kept[0][1] == 1
    core = (
        kept[0][0] if plain else _node("product", [a for a, _ in kept], [p for _, p in kept], span)
    )
    return weighted([(core, float(scale))])


def power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_constant:
        return product([(base, exponent.low)])
    if base.low <= 0:
        raise Unbounded(f"a varying power needs a base above 0, and this one {_spans(base)}")
    return exp(product([(exponent, 1), (ln(base), 1)]))


def ln(arg: Expr) -> Expr:
    if arg.low <= 0:
        raise Unbounded(f"ln needs a value above 0, and this one {_spans(arg)}")
    if arg.is_constant:
        return number(math.log(arg.low))
    if arg.op == "exp":
        return arg.args[0]
    if _is_table(arg):
        return select(arg.args[0], ln(arg.args[1]), ln(arg.args[2]))
    positive = all(part.low > 0 for part in arg.args)
    if arg.op == "product" and positive:
        return weighted((ln(part), own) for part, own in arg.terms)
    if arg.op == "sum" and positive and len(arg.args) == 1 and not arg.numbers[0]:
        return weighted([(ln(arg.args[0]), 1)], math.log(arg.numbers[1]))
    return _node("ln", [arg], (), arg.range.ln())


def exp(arg: Expr) -> Expr:
    if arg.op == "ln":
        return arg.args[0]
    with np.errstate(all="ignore"):
        span = arg.range.exp()
    return number(span.low) if arg.is_constant else _node("exp", [arg], (), span)


def clamp(arg: Expr, low: float, high: float) -> Expr:
    if low <= arg.low and arg.high <= high:
        return arg
    low, high = min(max(arg.low, low), high), max(min(arg.high, high), low)
    if low == high:
        return number(low)
    return _node(
        "clamp", arg.args if arg.op == "clamp" else [arg], (low, high), Interval(low, high)
    )


def larger(a: Expr, b: Expr) -> Expr:
    if a.is_constant or b.is_constant:
        return clamp(b, a.low, math.inf) if a.is_constant else clamp(a, b.low, math.inf)
    return _node("max", [a, b], (), Interval(max(a.low, b.low), max(a.high, b.high)))


def smaller(a: Expr, b: Expr) -> Expr:
    if a.is_constant or b.is_constant:
        return clamp(b, -math.inf, a.low) if a.is_constant else clamp(a, -math.inf, b.low)
    return negated(larger(negated(a), negated(b)))


def negated(arg: Expr) -> Expr:
    return weighted([(arg, -1)])


def absolute(arg: Expr) -> Expr:
    if arg.low >= 0 or arg.high <= 0:
        return arg if arg.low >= 0 else negated(arg)
    return _node("abs", [arg], (), Interval(0.0, arg.range.largest))


def rounded(arg: Expr) -> Expr:
    low, high = round(arg.low), round(arg.high)
    return (
        number(low) if low == high else _node("round", [arg], (), Interval(float(low), float(high)))
    )


def select(condition: Expr, yes: Expr, no: Expr) -> Expr:
    if condition.low == condition.high or yes == no:
        return yes if condition.low else no
    span = Interval(min(yes.low, no.low), max(yes.high, no.high))
    return _node("select", [condition, yes, no], (), span)


def compared(difference: Expr, strict: bool) -> Expr:
    """`difference < 0`, or `difference <= 0`. A condition's range says if it is settled."""
    holds = [float(end < 0 if strict else end <= 0) for end in (difference.high, difference.low)]
    return _node("below 0" if strict else "at most 0", [difference], (), Interval(*holds))


def chosen(slot: int, count: int, among: Iterable[int]) -> Expr:
    return _node("is", (), (slot, count, *sorted(among)), Interval(0.0, 1.0))


def both(a: Expr, b: Expr) -> Expr:
    if a.low == 1 or b.low == 1:
        return b if a.low == 1 else a
    return _node("and", [a, b], (), Interval(0.0, min(a.high, b.high)))


def opposite(condition: Expr) -> Expr:
    if condition.op == "not":
        return condition.args[0]
    if condition.op == "is":
        slot, count, *among = map(int, condition.numbers)
        return chosen(slot, count, set(range(count)) - set(among))
    if condition.op == "and":
        return _node("not", [condition], (), Interval(1 - condition.high, 1 - condition.low))
    return compared(negated(condition.args[0]), condition.op == "at most 0")


def _is_table(expr: Expr) -> bool:
    return expr.op == "select" and all(arm.is_constant or _is_table(arm) for arm in expr.args[1:])


def _require_power(base: Expr, exponent: float) -> None:
    if exponent != round(exponent) and base.low < 0:
        raise Unbounded(f"a root needs a value of at least 0, and this one {_spans(base)}")
    if exponent < 0 and base.low <= 0 <= base.high:
        raise Unbounded(f"a divisor must not be 0, and this one {_spans(base)}")


def _spans(expr: Expr) -> str:
    return (
        f"is {expr.low:g}" if expr.is_constant else f"ranges from {expr.low:.6g} to {expr.high:.6g}"
    )


def as_number(value: Expr) -> Expr:
    """A condition counts as 1 or 0."""
    return select(value, number(1), number(0)) if value.op in CONDITIONS else value
