"""Build typed expressions, and work out their types, values and simplified forms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

from graftcore.expressions import Condition, Expression, Number, Type, walk
from graftcore.programs import MAX_DECIMALS, Field, Formula, Input, Program
from graftlang import algebra, units
from graftlang.algebra import Expr
from graftlang.operations import COMPARISONS, MAX_EXACT_POWER, OPERATIONS

CONSTANT, INPUT, CHOICE = "constant", "input", "is"
JUMPS = (*COMPARISONS, "round")  # a hair's difference in an argument changes these
_MAX_DENOMINATOR = 10**60
_FLOAT_NOISE = 1e-14


def exactly(value: float) -> Fraction:
    """The decimal that a source wrote, not the float that stands for it."""
    return Fraction(repr(value))


def constant(value: Fraction) -> Expression:
    exact = value.denominator if value.denominator <= _MAX_DENOMINATOR else None
    return Expression(CONSTANT, (), (value,), Number(float(value), float(value), exact))


def variable(slot: int, item: Input) -> Expression:
    factors = [exactly(factor) / 10**MAX_DECIMALS for factor in units.factors(item)]
    denominator = math.lcm(*(f.denominator for f in (*factors, exactly(item.default or 0))))
    low, high = map(float, item.range)
    return Expression(INPUT, (), (Fraction(slot),), Number(low, high, denominator))


def choice(slot: int, item: Input, index: int) -> Expression:
    """Whether an input has this one of its choices."""
    return Expression(
        CHOICE, (), tuple(map(Fraction, (slot, len(item.choices), index))), Condition()
    )


def evaluate(roots: Iterable[Expression], slots: Sequence[Fraction]) -> dict[Expression, Any]:
    """The value of every part, from each input's value or the index of its choice."""
    values: dict[Expression, Any] = {}
    for node in walk(roots):
        if node.op == CONSTANT:
            values[node] = node.params[0]
        elif node.op in (INPUT, CHOICE):
            given = slots[int(node.params[0])]
            values[node] = given if node.op == INPUT else given == node.params[2]
        else:
            args = [values[arg] for arg in node.args]
            values[node] = OPERATIONS[node.op].meaning(*args, *node.params)
    return values


def printed(value: Fraction | float, field: Field[Any]) -> str:
    """A half goes away from zero, and zero has no minus sign."""
    if field.words:
        return field.words[int(value)]
    exact, wide = Fraction(value), Context(prec=200, rounding=ROUND_HALF_UP)
    step = Decimal(1).scaleb(-field.decimals - 2 * field.percent)
    rounded = wide.quantize(wide.divide(exact.numerator, exact.denominator), step)
    return format(rounded if rounded else abs(rounded), field.spec)


class Simplifier:
    """Expressions in the algebra of floats."""

    def __init__(self, known: Mapping[Expression, Expr] | None = None) -> None:
        self._known = dict(known or {})

    def simplified(self, root: Expression) -> Expr:
        for node in walk([root], self._known):
            self._known[node] = self._simplify(node)
        return self._known[root]

    def _simplify(self, node: Expression) -> Expr:
        if node.op == CONSTANT:
            return algebra.number(float(node.params[0]))
        if node.op == INPUT:
            return algebra.variable(int(node.params[0]), node.number.low, node.number.high)
        if node.op == CHOICE:
            slot, count, index = map(int, node.params)
            return algebra.chosen(slot, count, [index])
        return OPERATIONS[node.op].simplify(*map(self.simplified, node.args), *node.params)


class Analysis(Simplifier):
    """Floats must not decide a jump, so here each is a variable of its own, listed in `jumps`."""

    def __init__(self, known: Mapping[Expression, Expr] | None = None) -> None:
        super().__init__(known)
        self.jumps: dict[int, Expression] = {}  # by the slot that stands for it
        self._constants: dict[Expression, Fraction | None] = {}

    def apply(self, op: str, args: Sequence[Expression], *params: Fraction) -> Expression:
        """Raises `Unbounded` if it may be undefined, and ValueError if it is ill typed."""
        kinds = "".join("c" if isinstance(arg.type, Condition) else "n" for arg in args)
        if OPERATIONS[op].takes(len(args)) != kinds or len(params) != (op == "round"):
            raise ValueError(f"`{op}` does not take these arguments")
        return Expression(op, tuple(args), params, self._type(op, args, params))

    def constant_value(self, root: Expression) -> Fraction | None:
        """Its exact value, if it has one that no input changes."""
        for node in walk([root], self._constants):
            args, value = [self._constants[arg] for arg in node.args], None
            if node.op == CONSTANT:
                value = node.params[0]
            elif args and None not in args:
                value = OPERATIONS[node.op].meaning(*args, *node.params)
            is_exact = isinstance(value, Fraction | int) and value.denominator <= _MAX_DENOMINATOR
            self._constants[node] = Fraction(value or 0) if is_exact else None
        return self._constants[root]

    def verify(self, roots: Iterable[Expression], inputs: Sequence[Input]) -> None:
        """Raises ValueError unless every part has the type that its arguments give it."""
        for node in walk(roots):
            try:
                expected = self._rebuilt(node, inputs)
            except (algebra.Unbounded, ArithmeticError, LookupError, ValueError) as error:
                raise ValueError(f"an operation `{node.op}` is not valid: {error}") from error
            if expected != node:
                raise ValueError(f"`{node.op}` is marked a {node.type}, and is a {expected.type}")

    def _rebuilt(self, node: Expression, inputs: Sequence[Input]) -> Expression:
        if node.op == CONSTANT:
            return constant(node.params[0])
        if node.op not in (INPUT, CHOICE):
            return self.apply(node.op, node.args, *node.params)
        slot = range(len(inputs)).index(int(node.params[0]))
        if bool(inputs[slot].choices) != (node.op == CHOICE):
            raise ValueError(f"`{inputs[slot].name}` is another kind of input")
        if node.op == INPUT:
            return variable(slot, inputs[slot])
        index = range(len(inputs[slot].choices)).index(int(node.params[2]))
        return choice(slot, inputs[slot], index)

    def _simplify(self, node: Expression) -> Expr:
        if node.op not in JUMPS:
            return super()._simplify(node)
        slot = 100 + int(node.key[:9], 16)
        self.jumps[slot] = node
        if isinstance(node.type, Number):
            low, high = node.type.low, node.type.high
            return algebra.number(low) if low == high else algebra.variable(slot, low, high)
        if node.type.settled is None:
            return algebra.chosen(slot, 2, [1])
        return algebra.compared(algebra.number(-1 if node.type.settled else 1), False)

    def _type(self, op: str, args: Sequence[Expression], params: Sequence[Fraction]) -> Type:
        parts = [self.simplified(arg) for arg in args]
        if op in COMPARISONS:
            return Condition(_settled(op, *parts))
        if op == "round":
            scale = Fraction(10) ** int(params[0])
            slack = _FLOAT_NOISE * float(parts[0].range.largest)
            ends = (parts[0].low - slack, parts[0].high + slack)
            low, high = (round(Fraction(end) * scale) / scale for end in ends)
            return Number(float(low), float(high), max(1, math.floor(scale)))
        result = OPERATIONS[op].simplify(*parts)
        if OPERATIONS[op].gives_condition:
            return Condition(bool(result.low) if result.low == result.high else None)
        denominator = self._denominator(op, args) if OPERATIONS[op].is_exact else None
        return Number(
            _outward(result.low, ROUND_FLOOR),
            _outward(result.high, ROUND_CEILING),
            denominator if denominator and denominator <= _MAX_DENOMINATOR else None,
        )

    def _denominator(self, op: str, args: Sequence[Expression]) -> int | None:
        own = [arg.type.denominator or 0 for arg in args if isinstance(arg.type, Number)]
        if not all(own):
            return None
        last = self.constant_value(args[-1])
        if op == "/":
            return own[0] * abs(last.numerator) if last else None
        if op == "**":
            return own[0] ** int(last or 0) if last in range(MAX_EXACT_POWER + 1) else None
        return math.prod(own) if op == "*" else math.lcm(*own)


def type_faults(program: Program) -> Iterator[str]:
    if isinstance(program, Formula):
        roots = [*dict(program.definitions).values(), *(field.expr for field in program.fields)]
        try:
            Analysis().verify(roots, program.inputs)
        except ValueError as error:
            yield str(error)


def _settled(op: str, a: Expr, b: Expr) -> bool | None:
    excess = algebra.weighted([(a, 1), (b, -1)])
    noise = _FLOAT_NOISE * float(max(a.range.largest, b.range.largest))
    low, high = (end if abs(end) > noise else 0.0 for end in (excess.low, excess.high))
    outcomes = {OPERATIONS[op].meaning(x, 0) for x in (low, high, min(max(low, 0), high))}
    return outcomes.pop() if len(outcomes) == 1 else None


def _outward(end: float, rounding: str) -> float:
    """To six digits, so that a type does not vary with a processor's last bits."""
    return float(Context(prec=6, rounding=rounding).create_decimal(f"{end:.11e}"))
