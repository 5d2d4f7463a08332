"""Lower a formula that cannot be exact. Constant factors are pushed down into its tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import inf, log, log10, prod

import numpy as np

from graftcore.contracts import RELATIVE_PROMISE
from graftcore.expressions import Expression
from graftcore.interpreter import Floats
from graftcore.linear import TRUE, Linear, total
from graftlang import algebra
from graftlang.algebra import Expr
from graftlang.analysis import Analysis
from graftlang.evaluate import as_written
from graftrt.arithmetic import curves
from graftrt.arithmetic.curves import BALANCED, HALF_WIDTH, LN10, Function
from graftrt.arithmetic.machine import SMALL, Machine
from graftrt.arithmetic.numbers import Error, Number, added, literal, place_below
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.rounding import unit_of

_NEAR_ENOUGH = 4  # one curve may take this many times its share, rather than become several
_SPARE_DECADES = 12  # an exponential is followed this far below what matters, and no further
_FINEST, _COARSEST = 1e-9, 1e-3  # relative tolerances that are worth building for
_FAINTEST = 1e-20  # of its range: the argument of a root is followed no nearer to 0


class Smooth:
    def __init__(
        self,
        machine: Machine,
        operands: Sequence[Operand],
        analysis: Analysis,
        exact: Callable[[Expression], Number],
        condition: Callable[[Expression], Linear],
    ) -> None:
        self._machine, self._operands, self._jumps = machine, operands, analysis.jumps
        self._exact, self._condition = exact, condition
        self._known: dict[tuple[Expr, float], list[tuple[Error, Number]]] = {}

    def value(self, expr: Expr, scale: float, tolerance: Error) -> Number:
        """`scale * expr`. The result says what its error is, which may be above `tolerance`."""
        known = self._known.setdefault((expr, scale), [])
        for met, number in known:
            if met.absolute <= tolerance.absolute and met.relative <= tolerance.relative:
                return number
        low, high = sorted((scale * expr.low, scale * expr.high))
        budget = tolerance.at(max(low, -high, 0)) or _FINEST * max(-low, high) or 1.0
        slack = 1e-5 * min(high - low, abs(low), abs(high))
        # A part may reach 0 where the whole does not, and a relative tolerance is none there.
        shared = Error(tolerance.absolute or budget / 8, tolerance.relative)
        number = self._value(expr, scale, shared, budget).within(low - slack, high + slack)
        known.append((tolerance, number.truncated(budget / 8)))
        return known[-1][1]

    def larger(self, a: Number, b: Number) -> Number:
        if a.low >= b.high or b.low >= a.high:
            return a if a.low >= b.high else b
        below, _ = self._machine.sign(a - b)
        a, b = (n if n.is_constant else self._machine.settle(n) for n in (a, b))
        result = self._machine.choose([(below, b), (1 - below, a)])
        return result.within(max(a.low, b.low), max(a.high, b.high))

    def smaller(self, a: Number, b: Number) -> Number:
        if a.high <= b.low or b.high <= a.low:
            return a if a.high <= b.low else b
        below, _ = self._machine.sign(a - b)
        a, b = (n if n.is_constant else self._machine.settle(n) for n in (a, b))
        result = self._machine.choose([(below, a), (1 - below, b)])
        return result.within(min(a.low, b.low), min(a.high, b.high))

    def absolute(self, number: Number) -> Number:
        number = self._machine.settle(number)
        below, _ = self._machine.sign(number)
        result = self._machine.choose([(below, -number), (1 - below, number)])
        return result.within(number.smallest, number.largest)

    def _value(self, expr: Expr, scale: float, tolerance: Error, budget: float) -> Number:
        machine, op = self._machine, expr.op
        if expr.low == expr.high or not scale:
            return literal(scale * expr.low, budget / 2)
        if op == "input":
            slot = int(expr.numbers[0])
            if slot not in self._jumps:
                return self._operands[slot].value(scale, budget * 0.8)
            number = self._exact(self._jumps[slot])
            return machine.multiply(number, literal(scale, budget / 2 / number.largest), budget / 3)
        if op == "ln":
            return self._log(expr.args[0], scale * LN10, budget)
        if op == "select":
            holds = self._holds(expr.args[0])
            yes, no = (self.value(arm, scale, tolerance) for arm in expr.args[1:])
            return machine.choose([(holds, yes), (1 - holds, no)])
        if op in ("abs", "max", "clamp"):
            number = self._kinked(expr, abs(scale), tolerance, budget)
            return number if scale > 0 else -number
        if _is_curved(expr):
            curved = self._curve(expr, lambda y: scale * y, budget)
            if curved:
                return curved
        if op == "sum":
            return self._sum(expr, scale, tolerance, budget)
        if op == "exp":
            return self._exp(expr, scale, tolerance, budget)
        return self._product(expr, scale, tolerance, budget)

    def _kinked(self, expr: Expr, scale: float, tolerance: Error, budget: float) -> Number:
        size = scale * float(expr.range.largest)
        if any(scale * arg.range.largest > 4 * size for arg in expr.args):
            # What is cut off need not be known as well as what is kept.
            tolerance = Error(tolerance.absolute / 2, tolerance.at(size / 2) / size)
        first, *others = (self.value(arg, scale, tolerance.share(0.8)) for arg in expr.args)
        if expr.op != "clamp":
            return self.larger(first, others[0]) if others else self.absolute(first)
        # Both ends are compared at once, and not one after the other.
        machine, cases = self._machine, []
        for side, end in zip((1, -1), expr.numbers, strict=True):
            if side * (end - (expr.args[0].low if side > 0 else expr.args[0].high)) > 0:
                limit = literal(scale * end, budget / 16, is_plain=True)
                cases.append((machine.sign(first - limit if side > 0 else limit - first)[0], limit))
        inside = 1 - total(flag for flag, _ in cases)
        return machine.choose([*cases, (inside, machine.settle(first))])

    def _sum(self, expr: Expr, scale: float, tolerance: Error, budget: float) -> Number:
        ends = [expr.numbers[0], *(w * end for a, w in expr.terms for end in (a.low, a.high))]
        share = 0.8 / len(expr.args)
        is_one_signed = min(ends) >= 0 or max(ends) <= 0
        each = Error(budget * share)
        if is_one_signed:
            each = Error(tolerance.absolute * share, tolerance.relative * 0.8)
        parts = [self.value(arg, scale * weight, each) for arg, weight in expr.terms]
        return added([*parts, literal(scale * expr.numbers[0], budget / 16)])

    def _product(self, expr: Expr, scale: float, tolerance: Error, budget: float) -> Number:
        """Roots and quotients go through logarithms, and so do all factors that can with them."""
        factors, others = [], []
        for arg, power in expr.terms:
            if arg.high < 0:
                arg, scale = algebra.negated(arg), scale * (-1 if power % 2 else 1)
            is_plain = power > 0 and power == round(power)
            if arg.low > 0:
                factors.append((arg, power))
            elif is_plain:
                others += [arg] * round(power)
            else:
                others.append(algebra.product([(arg, power)]))
        if len(expr.terms) == 1 and others == [expr]:
            return self._root(expr, scale, tolerance)
        if all(power in (1, 2) for _, power in factors) and sum(p for _, p in factors) <= 2:
            others += [arg for arg, power in factors for _ in range(round(power))]
        elif not others:
            return self._through_logs(algebra.product(factors), scale, tolerance)
        else:
            others.append(algebra.product(factors))
        sizes = [float(arg.range.largest) for arg in others]
        each = tolerance.share(0.7 / len(others))
        numbers = []
        for index, (arg, size) in enumerate(zip(others, sizes, strict=True)):
            rest = prod(sizes) / size * (abs(scale) if index else 1)
            own = Error(each.absolute / rest, each.relative)
            number = self.value(arg, 1.0 if index else scale, own)
            # An absolute error would be counted at the other factors' largest, even near 0.
            is_coarse = number.error.absolute > own.absolute
            most = min(10 * tolerance.relative, RELATIVE_PROMISE / 3)
            numbers.append(number.relatively(most) if is_coarse else number)
        while len(numbers) > 1:
            a, b, *numbers = numbers
            rest = prod(number.largest for number in numbers)
            numbers.append(self._machine.multiply(a, b, budget / 8 / len(others) / rest))
        return numbers[0]

    def _exp(self, expr: Expr, scale: float, tolerance: Error, budget: float) -> Number:
        negligible = log(budget / 8 / abs(scale))
        if expr.args[0].low > negligible - _SPARE_DECADES * LN10:
            return self._through_logs(expr, scale, tolerance)
        floored = algebra.exp(algebra.clamp(expr.args[0], negligible, inf))
        return self.value(floored, scale, tolerance.share(0.8)).off_by(budget / 8)

    def _root(self, expr: Expr, scale: float, tolerance: Error) -> Number:
        """Zero has no logarithm, so an argument too small to matter or to be known gives 0."""
        machine, ((arg, power),) = self._machine, expr.terms
        budget = tolerance.absolute / 2 / abs(scale)
        least, steepest = budget ** (1 / power), max(power, 1) * arg.high ** max(power - 1, 0)
        least = max(min(least, budget / steepest), _FAINTEST * arg.high)
        relative = _relative(expr, scale, tolerance)
        number = self.value(arg, 1.0, Error(least / 4, relative / 4 / power))
        doubt, unit = number.error.absolute, unit_of(number)
        edge = max(unit, Fraction(10) ** place_below(max(least / 2, 10 * doubt)))
        is_small = machine.sign(number - (stand_in := literal(edge, is_plain=True)))[0]
        held = machine.choose([(is_small, stand_in), (1 - is_small, machine.plain(number))])
        held = Number(held.limbs, float(edge), max(number.high + number.worst, float(edge)))
        exponent = curves.logarithm(machine, held, power, relative * 0.4 / LN10)
        root = self._from_log(exponent, scale, relative)
        lost = max((doubt + float(edge - unit)) ** power, steepest * doubt ** min(power, 1))
        result = machine.choose([(is_small, literal(0)), (1 - is_small, root)])
        return result.off_by(1.01 * abs(scale) * lost, 1.01 * power * number.error.relative)

    def _through_logs(self, expr: Expr, scale: float, tolerance: Error) -> Number:
        relative = _relative(expr, scale, tolerance)
        return self._from_log(self._log(expr, 1.0, relative * 0.6 / LN10), scale, relative)

    def _from_log(self, exponent: Number, scale: float, relative: float) -> Number:
        exponent += literal(log10(abs(scale)), relative / 64)
        number = curves.power_of_ten(self._machine, exponent, relative * 0.3)
        return number if scale > 0 else -number

    def _log(self, expr: Expr, weight: float, budget: float) -> Number:
        """`weight * log10(abs(expr))`. Only a product may be below zero."""
        low, high = sorted(weight * log10(max(abs(end), 1e-300)) for end in (expr.low, expr.high))
        slack = 1e-5 * abs(weight)
        return self._unbounded_log(expr, weight, budget).within(low - slack, high + slack)

    def _unbounded_log(self, expr: Expr, weight: float, budget: float) -> Number:
        machine, op = self._machine, expr.op
        if op == "exp":
            return self.value(expr.args[0], weight / LN10, Error(budget))
        if expr.low == expr.high:
            return literal(weight * log10(expr.low), budget / 2)
        if op == "input" and int(expr.numbers[0]) not in self._jumps:
            operand = self._operands[int(expr.numbers[0])]
            unit = operand.by_unit(lambda factor: weight * log10(factor), budget / 16)
            return curves.logarithm(machine, operand.written, weight, budget * 0.9) + unit
        is_positive = all(arg.low > 0 for arg in expr.args)
        if _has_logs(expr):
            share, sizes = budget / len(expr.args), map(algebra.absolute, expr.args)
            terms = zip(sizes, expr.numbers, strict=True)
            return added([self._log(size, weight * power, share) for size, power in terms])
        is_multiple = op == "sum" and len(expr.args) == 1 and not expr.numbers[0]
        if is_multiple and (is_positive or _has_logs(expr.args[0])):
            factor = literal(weight * log10(abs(expr.numbers[1])), budget / 16)
            return self._log(expr.args[0], weight, budget * 0.9) + factor
        if op == "select":
            holds = self._holds(expr.args[0])
            yes, no = (self._log(arm, weight, budget) for arm in expr.args[1:])
            return machine.choose([(holds, yes), (1 - holds, no)])
        if op == "clamp" and is_positive:
            inner = algebra.clamp(algebra.ln(expr.args[0]), *np.log(expr.numbers))
            return self.value(inner, weight / LN10, Error(budget))
        if expr.base and (curved := self._curve(expr, lambda y: weight * np.log10(y), budget)):
            return curved
        relative = min(budget / 2 * LN10 / abs(weight), _COARSEST)
        number = self.value(expr, 1.0, Error(0, relative))
        if number.error.at(number.low) > number.low / 2:
            raise algebra.Unbounded("a value comes too near to 0 for its logarithm to be found")
        return curves.logarithm(machine, machine.plain(number), weight, budget / 2)

    def _curve(self, expr: Expr, outer: Function, budget: float) -> Number | None:
        """`outer(expr)` as one curve in its base, or in the base's logarithm, if either will do."""
        base = expr.base
        assert base is not None

        def function(x: Floats) -> Floats:
            return outer(as_written(expr, {0: x.ravel()}, {base: x.ravel()}).reshape(x.shape))

        found = self._fitted(function, base, budget)
        if found is None and (steep := _steep_part(function, base, budget / 8)) != base:
            found = self._fitted(function, steep, budget)
            return found and found.off_by(budget / 4)
        return found

    def _fitted(self, function: Function, base: Expr, budget: float) -> Number | None:
        routes = [(False, base.low, base.high)] * (base.low < base.high)
        if 0 < base.low < base.high:
            routes.insert(base.op != "product", (True, log10(base.low), log10(base.high)))
        for is_log, low, high in routes:
            middle, gain = (low + high) / 2, 2 * HALF_WIDTH / (high - low)

            def scaled(x: Floats, m: float = middle, g: float = gain, log: bool = is_log) -> Floats:
                plain = 10 ** (x / g + m) if log else x / g + m
                return function(np.clip(plain, base.low, base.high))

            curve = curves.fit(scaled, -HALF_WIDTH, HALF_WIDTH, BALANCED, budget / 3)
            if curve.error > _NEAR_ENOUGH * budget / 3:
                continue
            share = min(budget / 3 / max(curve.slope, 1e-30), 1e-5)
            inner = self._log(base, gain, share) if is_log else self.value(base, gain, Error(share))
            inner = (inner + literal(-middle * gain, share / 8)).within(-HALF_WIDTH, HALF_WIDTH)
            argument = self._machine.settle(inner.truncated(share / 8), SMALL)
            return curves.evaluate(self._machine, curve, argument, budget / 3)
        return None

    def _holds(self, expr: Expr) -> Linear:
        if expr.low == expr.high:
            return TRUE * expr.low
        if expr.op == "not":
            return 1 - self._holds(expr.args[0])
        if expr.op == "and":
            return self._machine.all_of(*map(self._holds, expr.args))
        slot, _, *among = map(int, expr.numbers)
        if slot not in self._jumps:
            return total(self._operands[slot].choices[index] for index in among)
        holds = self._condition(self._jumps[slot])
        return total(holds if index else 1 - holds for index in among)


def _steep_part(function: Function, base: Expr, budget: float) -> Expr:
    """`base`, without the ends of its range on which the function has levelled off."""
    grid = np.linspace(base.low, base.high, 4097)
    with np.errstate(all="ignore"):
        values = function(grid)
        moved = [np.abs(side - side[0]) > budget for side in (values, values[::-1])]
    first, last = (max(int(side.argmax()) - 1, 0) // 16 * 16 for side in moved)
    return algebra.clamp(base, float(grid[first]), float(grid[-1 - last]))


def _relative(expr: Expr, scale: float, tolerance: Error) -> float:
    """The relative tolerance that meets `tolerance` over all the range of a positive value."""
    relative = tolerance.relative + tolerance.absolute / abs(scale * expr.high)
    return min(max(relative, _FINEST), _COARSEST)


def _has_logs(expr: Expr) -> bool:
    """A product of factors that keep their signs. A `min` of two values is one below zero."""
    return expr.op == "product" and all(arg.range.smallest > 0 for arg in expr.args)


def _is_curved(expr: Expr) -> bool:
    """A function of one value that is more than a constant times one simpler function."""
    if expr.base is None or (expr.op == "sum" and len(expr.args) == 1):
        return False
    return not (expr.op == "product" and expr.numbers == (2,))
