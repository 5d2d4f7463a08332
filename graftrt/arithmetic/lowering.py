"""Lower typed expressions to the machine: exactly where they are decimal, else to a tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from math import ceil

from graftcore.expressions import Expression
from graftcore.linear import TRUE, ZERO, Linear, total
from graftlang import lookups
from graftlang.algebra import Unbounded
from graftlang.analysis import CHOICE, DIGITS, FLAG, INPUT, Analysis, constant
from graftlang.exactness import is_decimal
from graftlang.operations import COMPARISONS, RESULT, ROUNDINGS, UNDEFINED
from graftrt.arithmetic import rounding
from graftrt.arithmetic.calculations import Worked
from graftrt.arithmetic.lookups import Key, Selector
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import Error, Limb, Number, decimal_places, exact, literal
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.smooth import Smooth

_MAX_LIMBS = 400  # sums are free, so a chain of them could double its limbs at every step
_JUMP_TOLERANCE = 2e-7  # of the size of an approximate value that is compared or rounded
_RECIPROCAL_TOLERANCE = 1e-5  # each step of a long division finds about so many more digits


class Lowering:
    def __init__(self, machine: Machine, operands: Sequence[Operand]) -> None:
        self.machine, self._operands = machine, operands
        self._analysis = Analysis()
        self._smooth = Smooth(machine, operands, self._analysis, self.exact, self.condition)
        self._exact: dict[Expression, Number] = {}
        self._conditions: dict[Expression, Linear] = {}
        self._selectors: dict[Expression, Selector] = {}

    def number(self, node: Expression, tolerance: Error) -> Number:
        if is_decimal(node):
            return self.exact(node)
        return self._smooth.value(self._analysis.simplified(node), 1.0, tolerance)

    def exact(self, node: Expression) -> Number:
        if node not in self._exact:
            # The type's ends are rounded outwards, but inputs may be a hair past theirs.
            slack = 1e-5 * _size(node) * (node.number.denominator != 1)
            number = self._lower(node)
            low, high = node.number.low - slack, node.number.high + slack
            number = number.within(max(low, number.low), min(high, number.high))
            is_long = len(number.limbs) > _MAX_LIMBS
            self._exact[node] = self.machine.settle(number) if is_long else number
        return self._exact[node]

    def condition(self, node: Expression) -> Linear:
        if node not in self._conditions:
            self._conditions[node] = self._decide(node)
        return self._conditions[node]

    def column(self, index: Expression, values: Sequence[Fraction], first: int = 0) -> Number:
        """`values[index - first]`."""
        if index.op == "cell":
            start, *cells = index.params
            own = [values[int(cell) - first] for cell in cells]
            return self.column(index.args[0], own, int(start))
        low, high = int(index.number.low), int(index.number.high)
        if index not in self._selectors:
            self._selectors[index] = self._selector(index, low, high)
        return self._selectors[index].column(values[low - first : high - first + 1])

    def _selector(self, node: Expression, low: int, high: int) -> Selector:
        """Its rows count from `low`."""
        if node.op != "row" or low == high:
            key, offset = self._key(node, 0, False)
            places = ((n - low, [(n + offset,) * 2]) for n in range(low + 1, high + 1))
            return Selector(self.machine, [key], places, 0)
        rows, fixed = lookups.unpacked(node.params, len(node.args))
        decimals = [max(decimal_places(x) or 0 for x in keys) for keys in zip(*rows, strict=True)]
        found = [self._key(x, decimals[n], n >= fixed) for n, x in enumerate(node.args)]

        def level(value: Fraction | None, column: int) -> int:
            return -1 if value is None else int(value * 10 ** decimals[column]) + found[column][1]

        regions = (
            (
                row,
                [(level(x, n),) * 2 for n, x in enumerate(keys)]
                + [(level(a, n) + 1, level(b, n)) for n, (a, b) in enumerate(bands, fixed)],
            )
            for row, keys, bands in lookups.regions(rows, fixed)
        )
        return Selector(self.machine, [key for key, _ in found], regions, len(rows))

    def _key(self, node: Expression, decimals: int, is_band: bool) -> tuple[Key, int]:
        """In units of its column's last digit, and with the offset that makes it at least 0."""
        machine, number = self.machine, self._sharp(node).shifted(decimals)
        if is_band:  # rounded up
            number += literal(1 - rounding.unit_of(number), is_plain=True)
        offset = ceil(-number.low) if number.low < 0 else 0
        digits = machine.plain(number + literal(offset, is_plain=True)).digits
        rest = total(limb.form for place, limb in digits.items() if place < 0)
        whole = [digits.get(p, Limb.of(0)) for p in range(max([0, *digits]), -1, -1)]
        return Key(whole, TRUE if is_band else machine.all_of(1 - rest)), offset

    def _sharp(self, node: Expression) -> Number:
        tolerance = Error(_JUMP_TOLERANCE * _size(node) or 1e-12)
        return rounding.snapped(self.machine, self.number(node, tolerance), tolerance)

    def _lower(self, node: Expression) -> Number:
        machine, op = self.machine, node.op
        if (value := self._analysis.constant_value(node)) is not None:
            return literal(value, is_plain=True)
        if op == INPUT:
            return self._operands[int(node.params[0])].value(1, 0)
        if op == DIGITS:
            return self._operands[int(node.params[0])].digits(*map(int, node.params[1:]))
        if op in (RESULT, UNDEFINED):
            worked = Worked(machine, [*self.exact(node.args[0]).digits.values()])
            if op == RESULT:
                return worked.value(int(node.params[0]))
            return exact([(0, Limb(worked.is_undefined, 0, 1))])
        if op == "cell":
            return self.column(node.args[0], node.params[1:], int(node.params[0]))
        if op == "row":
            return self.column(node, list(map(Fraction, range(int(node.number.high) + 1))))
        if op == "%":
            if not all(map(is_decimal, node.args)):
                raise Unbounded("a remainder needs numbers whose decimals end")
            return self._divided(*node.args)[1]
        if op == "floor":
            (arg,) = node.args
            if _is_quotient(arg):
                return self._divided(*arg.args)[0]
            return rounding.floor(machine, self._sharp(arg), 0)[0]
        if op in ROUNDINGS:
            return self._rounded(node.args[0], -int(node.params[0]), op == "round")
        if op in ("if", "count"):
            holds = self.condition(node.args[0])
            yes, no = map(self.exact, node.args[1:]) if op == "if" else map(literal, (1, 0))
            return machine.choose([(holds, yes), (1 - holds, no)])
        if op in ("/", "**"):
            first, last = self.exact(node.args[0]), self._analysis.constant_value(node.args[1])
            assert last is not None
            if op == "/":
                return machine.multiply(first, literal(1 / last))
            return reduce(machine.multiply, [first] * int(last), literal(1))
        args = list(map(self.exact, node.args))
        if op == "clamp":
            return self._smooth.smaller(self._smooth.larger(args[0], args[1]), args[2])
        if op in ("abs", "negate"):
            return self._smooth.absolute(args[0]) if op == "abs" else -args[0]
        binary = {
            "+": Number.__add__,
            "-": Number.__sub__,
            "*": machine.multiply,
            "min": self._smooth.smaller,
            "max": self._smooth.larger,
        }
        return reduce(binary[op], args)

    def _decide(self, node: Expression) -> Linear:
        machine, op = self.machine, node.op
        if op == CHOICE:
            return self._operands[int(node.params[0])].choices[int(node.params[2])]
        if op == FLAG:
            return self._operands[int(node.params[0])].digits(0, 1).limbs[0][1].form
        if op in COMPARISONS:
            below, same = machine.sign(self._difference(*node.args))
            answers = {"<": below, "<=": below + same, "==": same}
            return (answers | {">=": 1 - below, ">": 1 - below - same})[op]
        parts = [self.condition(arg) for arg in node.args]
        if op == "not":
            return 1 - parts[0]
        if op == "and":
            return machine.all_of(*parts)
        return 1 - machine.all_of(*(1 - part for part in parts))

    def _difference(self, a: Expression, b: Expression) -> Number:
        if is_decimal(a) and is_decimal(b):
            return self.exact(a) - self.exact(b)
        tolerance = Error(_JUMP_TOLERANCE * max(_size(a), _size(b)) or 1e-12)
        difference = self.number(a, tolerance) - self.number(b, tolerance)
        return rounding.snapped(self.machine, difference, tolerance)

    def _divided(self, a: Expression, b: Expression) -> tuple[Number, Number]:
        """As Python's `divmod`."""
        x, y, divisor = self.exact(a), self.exact(b), self._analysis.constant_value(b)
        if is_negative := b.number.high < 0:
            x, y = -x, -y
        if divisor:
            quotient, rest = rounding.divided_by_constant(self.machine, x, abs(divisor))
        else:
            estimate = self.number(self._analysis.apply("/", [a, b]), Error(0.2))
            inverse = self._analysis.apply("/", [constant(Fraction(-1 if is_negative else 1)), b])
            reciprocal = partial(self.number, inverse, Error(0, _RECIPROCAL_TOLERANCE))
            quotient, rest = rounding.divided(self.machine, x, y, estimate, reciprocal)
        return quotient, -rest if is_negative else rest

    def _rounded(self, node: Expression, place: int, is_to_even: bool) -> Number:
        if _is_quotient(node) and not is_decimal(node):
            return self._rounded_quotient(node.args[0], node.args[1], place, is_to_even)
        tolerance = Error(min(_JUMP_TOLERANCE * _size(node), 10.0 ** (place - 4)) or 1e-12)
        number = self.number(node, tolerance)
        if number.error and node.number.denominator:  # a quotient can be a half exactly
            number = rounding.snapped(self.machine, number, Error(_JUMP_TOLERANCE * _size(node)))
        if all(p >= place for p, _ in number.limbs) and not number.error:
            return number
        rounded = rounding.half_to_even if is_to_even else rounding.half_away
        return rounded(self.machine, number, place)

    def _rounded_quotient(
        self, a: Expression, b: Expression, place: int, is_to_even: bool
    ) -> Number:
        """The floor of a half more. Nothing is left over at a tie, which may have to go down."""
        machine, apply = self.machine, self._analysis.apply
        units = apply("*", [a, constant(Fraction(10) ** -place)])
        raised = apply("+", [units, apply("*", [b, constant(Fraction(1, 2))])])
        quotient, rest = self._divided(raised, b)
        if is_to_even:
            goes_down = rounding.is_odd(machine, rounding.floor(machine, quotient, 0)[1], 0)
        else:
            dividend = self.exact(a) if b.number.low > 0 else -self.exact(a)
            goes_down = machine.sign(dividend)[0] if dividend.low < 0 else ZERO
        lowered = machine.all_of(machine.sign(rest)[1], goes_down) if goes_down else ZERO
        return (quotient + exact([(0, Limb(-lowered, -1, 0))])).shifted(place)


def _is_quotient(node: Expression) -> bool:
    return node.op == "/" and all(map(is_decimal, node.args))


def _size(node: Expression) -> float:
    return max(-node.number.low, node.number.high)
