"""Separate a formula into `outer(sum of one term for each input)`, as few chords as will do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from graftcore.errors import GraftError
from graftcore.expressions import walk
from graftcore.interpreter import Floats
from graftcore.programs import Kind
from graftfront.source import Field, Source
from graftlang.algebra import Expr
from graftlang.evaluate import as_written
from graftlang.fixed_form import MAX_CHARACTERS, MAX_WHOLE, label_of
from graftlang.operations import LOOKUPS

MAX_INPUTS = 15  # a label has a code of four bits, and 0 is none
MAX_KNOTS = 48
MAX_ANSWER_WHOLE, MAX_ANSWER_DECIMALS = 3, 2
_SHARE = 5  # one curve may use this part of the bound; the host's noise needs the rest
_POINTS = 4000
_GROW = "use --placement grow"


@dataclass(frozen=True)
class Curve:
    """Straight between its knots, and beyond them."""

    knots: Floats
    values: Floats
    error: float

    @property
    def slopes(self) -> Floats:
        return np.diff(self.values) / np.diff(self.knots)

    @property
    def bends(self) -> list[tuple[float, float]]:
        """Each inner knot, and how much the slope rises there."""
        return list(zip(self.knots[1:-1].tolist(), np.diff(self.slopes).tolist(), strict=True))

    def tangent(self, x: float) -> tuple[float, float]:
        """The value and the slope, to the right of a knot."""
        piece = int(np.searchsorted(self.knots[1:-1], x, "right"))
        slope = float(self.slopes[piece])
        return float(self.values[piece] + slope * (x - self.knots[piece])), slope


@dataclass(frozen=True)
class Separated:
    terms: list[Curve]
    outer: Curve
    tolerance: float  # of one term
    field: Field
    suffix: str
    whole: int  # the most digits before the answer's point
    overflows: bool  # the value can lie outside what those digits say
    exact: Sequence[tuple[Floats, Floats]] = ()  # each term, at every number that can be written


def separate(source: Source) -> Separated:
    field, suffix = _answer(source)
    _require_plain_inputs(source)
    inner = field.printed
    while len(_slots(inner)) > 1 and len(varying := {a for a in inner.args if _slots(a)}) == 1:
        (inner,) = varying
    parts = inner.terms if inner.op in ("sum", "product") else [(inner, 1.0)]
    parts = parts if len(_slots(inner)) > 1 else [(inner, 1.0)]
    by_logs = inner.op == "product" and len(parts) > 1
    if any(len(_slots(part)) > 1 or (by_logs and part.low <= 0) for part, _ in parts):
        raise GraftError(
            "in place, a formula must be a function of one sum, or of one product of positive "
            "factors, in which each part has one input",
            source.where(field.name),
            _GROW,
        )

    def term(slot: int, x: Floats) -> Floats:
        own = [(p, w) for p, w in parts if _slots(p) == {slot}]
        values = [(as_written(p, {0: x, slot: x}), w) for p, w in own]
        return sum((w * (np.log(v) if by_logs else v) for v, w in values), 0 * x)

    grids = [_writable(*item.range) for item in source.inputs]
    exact = [term(slot, grid) for slot, grid in enumerate(grids)]
    start = inner.numbers[0] if inner.op == "sum" and parts != [(inner, 1.0)] else 0
    sums = np.linspace(sum(map(np.min, exact)), sum(map(np.max, exact)), _POINTS)
    known = {inner: np.exp(sums) if by_logs else sums + start}
    results = as_written(field.printed, {0: sums}, known)
    whole = min(MAX_ANSWER_WHOLE, max(1, math.ceil(math.log10(max(results.max(), 1)) - 1e-9)))
    said = (results >= 0) & (results <= 10**whole)
    if said.sum() < 2 or np.ptp(results[said]) == 0:
        message = f"in place, an answer must vary between 0 and {10**MAX_ANSWER_WHOLE}"
        raise GraftError(message, source.where(field.name), _GROW)
    contract = source.contract
    allowed = np.maximum(contract.bound, (contract.relative_bound or 0) * np.abs(results)) / _SHARE
    in_sum = 1 / np.max(np.abs(np.gradient(results, sums))[said] / allowed[said].clip(1e-12))
    points = list(zip(grids, exact, strict=True))
    terms = [chords(x, y, in_sum + 0 * x) for x, y in points]
    first, last = np.flatnonzero(said)[[0, -1]]
    kept = slice(max(first - 1, 0), last + 2)
    outer = chords(sums[kept], results[kept], allowed[kept])
    if sum(len(curve.bends) for curve in (*terms, outer)) > MAX_KNOTS:
        raise GraftError(
            f"within a bound of {contract.bound:g}, this formula needs over {MAX_KNOTS} knots, "
            "and each takes the host's neurons",
            source.where(field.name),
            f"raise `program_contract.bound`, narrow the ranges, or {_GROW}",
        )
    return Separated(terms, outer, float(in_sum), field, suffix, whole, not said.all(), points)


def _answer(source: Source) -> tuple[Field, str]:
    field, *rest = source.say
    suffix = "".join(part for part in rest if isinstance(part, str))
    if not isinstance(field, Field) or len(source.fields) > 1 or field.plus or field.commas:
        message = "in place, the answer is one plain number, and at most one token after it"
        raise GraftError(message, source.document.at("say"), f'write "{{name:.1f}}", or {_GROW}')
    steps = {node.op for node in walk(source.definitions.values())}
    if source.branches or field.width or field.words or steps & {*LOOKUPS, "%", "floor", "nearest"}:
        message = "in place, there are no tables, texts, remainders, rounding or `when`"
        raise GraftError(message, source.document.at("say"), _GROW)
    if field.decimals > MAX_ANSWER_DECIMALS:
        message = f"in place, a number has at most {MAX_ANSWER_DECIMALS} decimals"
        raise GraftError(message, source.document.at("say"), _GROW)
    if "bound" not in source.document.data.get("program_contract", {}):
        raise GraftError(
            "in place, a formula is approximate, so the source must say what error will do",
            source.document.at("say"),
            f"add `program_contract: {{metric: mae, bound: 1}}`, or {_GROW}",
        )
    return field, "%" * field.percent + suffix


def _require_plain_inputs(source: Source) -> None:
    document = source.document
    where = document.key("inputs" if "inputs" in document.data else "imports")
    if source.scope.unless or "at" in document.data:
        message = "in place, a formula has no `unless`, and its layers cannot be pinned"
        raise GraftError(message, document.key("at" if "at" in document.data else "scope"), _GROW)
    if len(source.inputs) > MAX_INPUTS:
        raise GraftError(f"in place, a formula has at most {MAX_INPUTS} inputs", where, _GROW)
    for item in source.inputs:
        lacks = {
            "be a number": item.kind is not Kind.NUMBER,
            "have no default": item.default is not None,
            f"lie from 0 to {'9' * MAX_WHOLE}, in steps of 0.001 or more": (
                item.range[0] < 0
                or item.range[1] >= 10**MAX_WHOLE
                or len(_writable(*item.range)) < 2
            ),
            "have a first label of letters": not label_of(item).replace(" ", "").isalpha(),
        }
        for wanted in (text for text, lacking in lacks.items() if lacking):
            raise GraftError(f"in place, the input `{item.name}` must {wanted}", where, _GROW)


@cache
def _slots(expr: Expr) -> frozenset[int]:
    if expr.op in ("input", "is"):
        return frozenset({int(expr.numbers[0])})
    return frozenset().union(*map(_slots, expr.args))


def _writable(low: float, high: float) -> Floats:
    """Every number in this range that the prompt's form can hold."""
    digits = np.arange(10.0 ** (MAX_CHARACTERS - 1))
    numbers = np.unique([digits / 10**decimals for decimals in range(MAX_CHARACTERS - 1)])
    return numbers[(numbers >= low) & (numbers <= high)]


def chords(x: Floats, y: Floats, allowed: Floats) -> Curve:
    """Each chord is as long as may be, and then moves to the middle of its error."""
    picked = [0]
    while picked[-1] < len(x) - 1 and len(picked) <= MAX_KNOTS + 2:
        start = picked[-1]
        runs, rises = x[start + 1 :] - x[start], y[start + 1 :] - y[start]
        room = 1.5 * allowed[start + 1 :]
        least = np.maximum.accumulate((rises - room) / runs)
        most = np.minimum.accumulate((rises + room) / runs)
        fits = (least <= rises / runs) & (rises / runs <= most)
        picked.append(start + 1 + int(np.flatnonzero(fits)[-1]))
    hats = np.array([np.interp(x, x[picked], unit) for unit in np.eye(len(picked))]).T
    weights = 1 / allowed.clip(1e-12)
    values = np.linalg.lstsq(hats * weights[:, None], y * weights, rcond=None)[0]
    return Curve(x[picked], values, float(np.abs(hats @ values - y).max()))
