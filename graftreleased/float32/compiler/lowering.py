"""Lower expressions to stages of neurons, and carry an error bound along."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graftcore.linear import TRUE, ZERO, Linear, channel, total
from graftcore.opcodes import VETO, sharpening
from graftio.formats.lowered import choice_channel, value_channel
from graftlang import algebra as ex
from graftlang.algebra import Expr
from graftreleased.float32.compiler.curves import ULP, Curve, Quality, fit
from graftreleased.float32.compiler.registers import Registers, Value, product_error, sum_error

INPUT_ERROR = 4 * ULP  # from adding up a number's digits and applying its unit's factor
_ROUNDING_TARGET = 1e-4  # how close to a half a value may come and still round the wrong way
_COMPARING_TARGET = 1e-6  # the same for a comparison, as a share of the compared range
_MIN_TIE = 1e-9


class Lowering:
    def __init__(self, quality: Quality, fuse: bool, settled: Mapping[Expr, Quality]) -> None:
        """Curves within `settled` formulas keep the quality that an imported program gave them."""
        self.registers = Registers(fuse)
        self.quality = quality
        self.tie_strain = 0.0  # the widest doubtful zone round a jump, as a share of its target
        self.has_curves = False
        self._values: dict[Expr, Value] = {}
        for expr, self.quality in settled.items():
            self.value(expr)
        self.quality = quality

    def value(self, expr: Expr) -> Value:
        if expr not in self._values:
            if expr.range.largest > ex.MAX_SIZE:
                raise ex.Unbounded(
                    f"a part of this can reach {expr.range.largest:.3g}, "
                    f"and the limit is {ex.MAX_SIZE:g}"
                )
            form, absolute, relative = self._lower(expr)
            self._values[expr] = Value(form, expr.range, absolute, relative)
        return self._values[expr]

    def whole(self, form: Linear, bound: float) -> Linear:
        """A register that holds `form` rounded to a whole number."""
        stage = self.registers.ready(form)
        return self.registers.add(
            "round", self.registers.terms(form, stage), bound, stage=stage, whole=True
        )

    def _lower(self, expr: Expr) -> tuple[Linear, float, float]:
        add, size = self.registers.add, float(expr.range.largest)
        if expr.op == "input":
            return channel(value_channel(int(expr.numbers[0]))), 0, INPUT_ERROR
        if expr.op == "sum":
            parts = [self.value(arg).scaled(weight) for arg, weight in expr.terms]
            return total(p.form for p in parts) + expr.numbers[0], *sum_error(
                parts, expr.numbers[0]
            )
        if expr.op == "select":
            return self._select(*expr.args)
        if expr.op == "product" and (expr.base is None or expr.numbers == (2,)):
            return self._product(expr)
        if expr.base is not None:
            return self._curve(expr, expr.base)
        x = self.value(expr.args[0])
        if expr.op == "abs":
            return add("abs", [(x.form, TRUE, 1), (-x.form, TRUE, 1)], size), x.absolute, x.relative
        if expr.op == "round":
            self._note_jump(x.worst / _ROUNDING_TARGET)
            return self.whole(x.form, size), 0, 4 * ULP * (size > 2**22)
        if expr.op == "max":
            y = self.value(expr.args[1])
            excess = add(
                "max", [(x.form - y.form, TRUE, 1)], float(x.range.largest + y.range.largest)
            )
            relative = max(x.relative, y.relative) + 4 * ULP
            cancelled = (4 * ULP + y.relative) * max(0.0, -float(y.range.low))
            return y.form + excess, max(x.absolute, y.absolute) + cancelled, relative
        # A clamp starts from the end that the value can overshoot most, where it is then exact.
        low, high = expr.numbers
        under, over = low - float(x.range.low), float(x.range.high) - high
        start, end, side = (high, low, -1) if over > under else (low, high, 1)
        kinks = [(side * (x.form - start), TRUE, side), (side * (x.form - end), TRUE, -side)]
        form = add("clamp", kinks[: 1 + (min(under, over) > 0)], high - low) + start
        return form, x.absolute + 4 * ULP * (abs(start) + min(under, over)), x.relative + 2 * ULP

    def _curve(self, expr: Expr, base: Expr) -> tuple[Linear, float, float]:
        options = [base.args[0], base] if base.op == "clamp" else [base]
        for operand in options:  # a curve can be flat beyond its ends, which spares the clamp
            curve = fit(expr, base, self.quality, (operand.low, operand.high))
            if curve.rounding.max() <= 32 * ULP * expr.range.largest:
                break
        x, self.has_curves = self.value(operand), True
        terms = [
            (side * (x.form - knot), slope + bend * (x.form - knot), 1.0)
            for side, knot, slope, bend in curve.kinks
        ]
        name = (
            _shape(expr, base),
            x.form,
            None if operand.op == "input" and operand == base else base.key,
        )
        register = self.registers.add("curve", terms, 2 * float(expr.range.largest), name=name)
        return register + curve.offset, *_curve_error(curve, x)

    def _product(self, expr: Expr) -> tuple[Linear, float, float]:
        if expr.base is not None:
            value = self._multiply([self.value(expr.args[0])] * 2)
            return value.form, value.absolute, value.relative
        groups: dict[Expr, list[tuple[Expr, float]]] = {}
        for arg, power in expr.terms:
            groups.setdefault(arg.base or arg, []).append((arg, power))
        factors = [ex.product(group) for group in groups.values()]
        plans = [factors]
        positive = [factor for factor in factors if factor.low > 0]
        if len(positive) > 1:  # through logarithms, any number of factors takes two stages
            through_logs = ex.exp(ex.weighted((ex.ln(factor), 1) for factor in positive))
            plans.append([through_logs, *(factor for factor in factors if factor.low <= 0)])
        results, problem = [], ex.Unbounded()
        for plan in plans:
            try:
                results.append(self._multiply([self.value(factor) for factor in plan]))
            except ex.Unbounded as error:
                problem = error
        if not results:
            raise problem
        best = min(results, key=lambda value: self.registers.stage(value.form))
        return best.form, best.absolute, best.relative

    def _multiply(self, factors: list[Value]) -> Value:
        while len(factors) > 1:
            a, b, *factors = sorted(factors, key=lambda value: self.registers.stage(value.form))
            span = a.range * b.range
            # The gate is scaled to about 1, since silu is a relu only well away from 0.
            scale = 2.0 ** -np.floor(np.log2(min(1.0, max(float(a.range.largest), 1e-9))))
            sides = [side for side, end in ((1, a.range.high), (-1, -a.range.low)) if end > 0]
            terms = [(a.form * side * scale, b.form, side / scale) for side in sides]
            form = self.registers.add("product", terms, float(span.largest))
            factors.append(Value(form, span, *product_error(a, b)))
        return factors[0]

    def _select(self, condition: Expr, *arms: Expr) -> tuple[Linear, float, float]:
        yes, no = map(self.value, arms)
        registers, veto = self.registers, self._veto(condition)
        absolute, relative = max(yes.absolute, no.absolute), max(yes.relative, no.relative) + ULP
        if condition.op == "is" and all(arm.is_constant for arm in arms):
            return arms[0].low * self._veto(ex.opposite(condition)) + arms[1].low * veto, 0, ULP
        stage = max(registers.ready(yes.form), registers.ready(no.form), registers.stage(veto) + 1)
        terms = registers.terms(yes.form, stage, veto)
        if condition.op == "is":
            terms += registers.terms(no.form, stage, self._veto(ex.opposite(condition)))
        else:  # one test decides both arms, so they can never both be on, or both off
            terms += registers.terms(no.form, stage) + registers.terms(-no.form, stage, veto)
            absolute += 4 * ULP * float(no.range.largest)
        size = float(max(yes.range.largest, no.range.largest))
        return registers.add("select", terms, size, stage=stage), absolute, relative

    def _veto(self, condition: Expr) -> Linear:
        """Exactly 0 where the condition holds, and above 0 elsewhere."""
        if condition.op == "is":
            slot, count, *among = map(int, condition.numbers)
            return total(channel(choice_channel(slot, i)) for i in range(count) if i not in among)
        if condition.op == "and":
            return total(map(self._veto, condition.args))
        if condition.op == "not":
            return self.registers.add(
                "not", [(1 - VETO * self._veto(condition.args[0]), TRUE, 1)], 1
            )
        difference = condition.args[0]
        x = self.value(difference)
        doubt = x.absolute
        if len(difference.args) == 1 and difference.op == "sum":  # one value against a constant
            inner = self.value(difference.args[0]).scaled(difference.numbers[1])
            doubt = min(doubt, inner.absolute + (inner.relative + ULP) * abs(difference.numbers[0]))
        self._note_jump(doubt / (_COMPARING_TARGET * (difference.high - difference.low)))
        # Values closer than their error are equal: 1.2 as read is not above 1.2 as written.
        size = float(x.range.largest)
        tie = max(1.5 * doubt, _MIN_TIE, size * 2**-52)
        gain = sharpening(tie)
        gate = (x.form + (tie if condition.op == "below 0" else -tie)) * gain
        return self.registers.add("compare", [(gate, TRUE, 1)], size * gain)

    def _note_jump(self, strain: float) -> None:
        self.tie_strain = max(self.tie_strain, strain)


def _curve_error(curve: Curve, x: Value) -> tuple[float, float]:
    slip = x.absolute + (x.relative + ULP) * curve.reach
    # Where the slope is infinite, as for sqrt at 0, f moves by about the root of the slip.
    upright = ~np.isfinite(curve.steepness)
    passed = np.where(
        upright, curve.swing + np.sqrt(slip), np.where(upright, 0, curve.steepness) * slip
    )
    error = curve.fit_error + curve.rounding + passed
    large = curve.size > curve.small
    relative = float((error[large] / curve.size[large]).max(initial=0))
    if curve.is_log and curve.size.max() > 1:
        return float(error.max()), 0.0
    return float(error[~large].max(initial=0)), relative


def _shape(expr: Expr, base: Expr) -> object:
    """The function alone, whatever its operand's range: programs that agree on it share it."""
    if expr == base:
        return ZERO
    if expr.height > base.height + 3:
        return expr.key
    return expr.op, expr.numbers, [_shape(arg, base) for arg in expr.args]
