"""Lower typed expressions to the machine: exactly where they are decimal, else to a tolerance."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import reduce

from graftcore.expressions import Expression, walk
from graftcore.linear import Linear, total
from graftlang.analysis import CHOICE, INPUT, Analysis
from graftlang.operations import COMPARISONS
from graftrt.arithmetic.machine import Machine
from graftrt.arithmetic.numbers import (
    Error,
    Limb,
    Number,
    literal,
    place_below,
)
from graftrt.arithmetic.operands import Operand
from graftrt.arithmetic.smooth import Smooth

MAX_EXACT_DECIMALS = 30
_MAX_LIMBS = 400  # sums are free, so a chain of them could double its limbs at every step
_JUMP_TOLERANCE = 2e-7  # of the size of an approximate value that is compared or rounded


class Lowering:
    def __init__(self, machine: Machine, operands: Sequence[Operand]) -> None:
        self.machine, self._operands = machine, operands
        self._analysis = Analysis()
        self._smooth = Smooth(machine, operands, self._analysis, self.exact, self.condition)
        self._exact: dict[Expression, Number] = {}
        self._conditions: dict[Expression, Linear] = {}

    def number(self, node: Expression, tolerance: Error) -> Number:
        if is_decimal(node):
            return self.exact(node)
        return self._smooth.value(self._analysis.simplified(node), 1.0, tolerance)

    def exact(self, node: Expression) -> Number:
        if node not in self._exact:
            # The type's ends are rounded outwards, but inputs may be a hair past theirs.
            slack = 1e-5 * max(-node.number.low, node.number.high)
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

    def _lower(self, node: Expression) -> Number:
        machine, op = self.machine, node.op
        if (value := self._analysis.constant_value(node)) is not None:
            return literal(value, is_plain=True)
        if op == INPUT:
            return self._operands[int(node.params[0])].value(1, 0)
        if op == "round":
            return self._rounded(node.args[0], -int(node.params[0]))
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
        size = max(max(-node.number.low, node.number.high) for node in (a, b))
        tolerance = Error(_JUMP_TOLERANCE * size or 1e-12)
        return self._snapped(self.number(a, tolerance) - self.number(b, tolerance))

    def _snapped(self, number: Number) -> Number:
        """Without the digits that its error reaches, so that a true tie is seen as one."""
        if not number.worst:
            return number
        lowest = place_below(number.worst / 0.3) + 1
        return self._floor(number + literal(Fraction(10) ** lowest / 2), lowest)[0]

    def _floor(self, number: Number, place: int) -> tuple[Number, Number]:
        """Rounded down to `place`, and the plain digits behind that. These have an even offset."""
        least = number.low - number.worst
        offset = literal(
            0 if least >= 0 else 2 * Fraction(10) ** max(place_below(-least) + 1, place)
        )
        plain = self.machine.plain(number + offset)
        kept = plain.holding((p, limb) for p, limb in plain.limbs if p >= place)
        low, high = least - 10.0**place, number.high + number.worst
        return Number((kept - offset).limbs, low, high), plain

    def _rounded(self, node: Expression, place: int) -> Number:
        """A half goes to the even neighbour."""
        size = max(-node.number.low, node.number.high)
        tolerance = Error(min(_JUMP_TOLERANCE * size, 10.0 ** (place - 4)) or 1e-12)
        number = self.number(node, tolerance)
        if number.error and node.number.denominator:  # a quotient can be a half exactly
            number = self._snapped(number)
        if all(p >= place for p, _ in number.limbs) and not number.error:
            return number
        result, plain = self._floor(number + literal(Fraction(10) ** place / 2), place)
        if number.error or place not in plain.digits:
            return result
        is_half = self.machine.all_of(1 - total(x.form for p, x in plain.limbs if p < place))
        is_odd = self.machine.table(plain.digits[place], 0, [{0: n % 2} for n in range(10)])[0]
        lowered = Limb(-self.machine.all_of(is_half, is_odd.form), -1, 0)
        return result.holding([*result.limbs, (place, lowered)])


def is_decimal(node: Expression) -> bool:
    """Whether it is worked out exactly: no curve, no high power, and no endless quotient."""
    stack, seen = [node], set()
    while stack:
        if (part := stack.pop()) in seen or part.op == "round":
            continue
        seen.add(part)
        denominator = part.number.denominator
        if denominator is None or 10**MAX_EXACT_DECIMALS % denominator:
            return False
        if part.op == "**" and part.args[1].number.high > 2:
            return False
        stack += {"if": part.args[1:], "count": ()}.get(part.op, part.args)
    return True


def inexact_products(roots: Iterable[Expression]) -> list[Expression]:
    """Those of exact numbers that have too many decimals to be exact themselves."""
    products = (node for node in walk(roots) if node.op == "*" and not is_decimal(node))
    return [node for node in products if all(map(is_decimal, node.args))]
