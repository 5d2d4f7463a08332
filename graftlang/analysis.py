"""Build typed expressions, and work out their types, values and simplified forms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any

from graftcore.expressions import Condition, Expression, Number, Type, walk
from graftcore.programs import (
    AS_READ,
    FIRST_YEAR,
    LAST_YEAR,
    MAX_DECIMALS,
    NUMERALS,
    Field,
    Formula,
    Input,
    Kind,
    Program,
    Say,
    whole_inputs,
)
from graftlang import algebra, calculations, lookups, units
from graftlang.algebra import Expr
from graftlang.numbers import localised
from graftlang.operations import (
    COMPARISONS,
    LOOKUPS,
    MAX_EXACT_POWER,
    OPERATIONS,
    RESULT,
    ROUNDINGS,
    UNDEFINED,
    meaning,
)
from graftlang.texts import escaped

CONSTANT, INPUT, CHOICE, DIGITS, FLAG = "constant", "input", "is", "digits", "flag"
LEAVES = INPUT, CHOICE, DIGITS, FLAG
_OPAQUE = (DIGITS, FLAG, *(name for name, op in OPERATIONS.items() if not op.simplify))
JUMPS = (*COMPARISONS, "round", *_OPAQUE)  # a hair's difference in an argument changes these
# Where each is in a date as it is held: its last place, and how many it has.
YEAR, MONTH, DAY = (4, 4), (2, 2), (0, 2)
_DATE_RANGES = {YEAR: (FIRST_YEAR, LAST_YEAR), MONTH: (1, 12), DAY: (1, 31)}
_UNIT_SLACK = 2e-6  # an input in another unit may be so far past its range
_MAX_DENOMINATOR = 10**60
_FLOAT_NOISE = 1e-14


def exactly(value: float) -> Fraction:
    """The decimal that a source wrote, not the float that stands for it."""
    return Fraction(repr(value))


def constant(value: Fraction) -> Expression:
    exact = value.denominator if value.denominator <= _MAX_DENOMINATOR else None
    return Expression(CONSTANT, (), (value,), Number(float(value), float(value), exact))


def variable(slot: int, item: Input) -> Expression:
    decimals = 0 if item.kind is Kind.INTEGER else MAX_DECIMALS
    factors = [exactly(factor) / 10**decimals for factor in units.factors(item)]
    denominator = math.lcm(*(f.denominator for f in (*factors, exactly(item.default or 0))))
    low, high = map(float, item.range)
    return Expression(INPUT, (), (Fraction(slot),), Number(low, high, denominator))


def choice(slot: int, item: Input, index: int) -> Expression:
    """Whether an input has this one of its choices."""
    return Expression(
        CHOICE, (), tuple(map(Fraction, (slot, len(item.choices), index))), Condition()
    )


def digits(slot: int, item: Input, first: int, count: int) -> Expression:
    """Some digits of an input that is held as a whole number. Places count from its end."""
    if not 0 <= first < first + count <= item.length:
        raise ValueError(f"`{item.name}` has {item.length} digits")
    low, high = item.range if count == item.length else (0, 10**count - 1)
    if item.kind is Kind.DATE:
        low, high = _DATE_RANGES[first, count]
    params = tuple(map(Fraction, (slot, first, count)))
    return Expression(DIGITS, (), params, Number(float(low), float(high), 1))


def flag(slot: int) -> Expression:
    return Expression(FLAG, (), (Fraction(slot),), Condition())


def evaluate(roots: Iterable[Expression], slots: Sequence[Fraction]) -> dict[Expression, Any]:
    """The value of every part, from each input's value or the index of its choice."""
    values: dict[Expression, Any] = {}
    for node in walk(roots):
        if node.op == CONSTANT:
            values[node] = node.params[0]
        elif node.op in LEAVES:
            values[node] = _leaf(node, slots[int(node.params[0])])
        else:
            values[node] = meaning(node.op, [values[arg] for arg in node.args], node.params)
    return values


def _leaf(node: Expression, given: Fraction) -> Any:
    if node.op == DIGITS:
        return Fraction(given // 10 ** node.params[1] % 10 ** node.params[2])
    if node.op == INPUT:
        return given
    return given == (node.params[2] if node.op == CHOICE else 1)


def chosen_answer(program: Formula, values: Mapping[Expression, Any]) -> Say:
    return next((branch.say for branch in program.branches if values[branch.when]), program.say)


def spoken(
    say: Say, values: Mapping[Expression, Any], marks: tuple[str, str], given: Sequence[object] = ()
) -> str:
    """`given` are the inputs as they were read, if it copies one."""

    def text(field: Field[Expression]) -> str:
        if field.copies is not None:
            return (escaped if field.escapes else str)(str(given[field.copies]))
        plain = printed(values[field.expr], field)
        return plain if field.words else localised(plain, marks)

    return "".join(part if isinstance(part, str) else text(part) for part in say)


def printed(value: Fraction | float, field: Field[Any]) -> str:
    """A half goes away from zero, and zero has no minus sign."""
    if field.words:
        return field.words[int(value)]
    if field.directive == AS_READ:
        return str(calculations.Calculation.of(int(value)))
    exact, wide = Fraction(value), Context(prec=200, rounding=ROUND_HALF_UP)
    step = Decimal(1).scaleb(-field.decimals - 2 * field.percent)
    rounded = wide.quantize(wide.divide(exact.numerator, exact.denominator), step)
    text = format(rounded if rounded else abs(rounded), field.padded_spec)
    return text.rstrip("0").removesuffix(".") if field.trims else text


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
        if node.op in _OPAQUE:
            return _stand_in(node)
        return _simplify(node.op, *map(self.simplified, node.args), *node.params)


def _simplify(op: str, *parts: Expr | Fraction) -> Expr:
    simplify = OPERATIONS[op].simplify
    assert simplify
    return simplify(*parts)


def _slot_for(node: Expression) -> int:
    return 100 + int(node.key[:9], 16)


def _stand_in(node: Expression) -> Expr:
    if isinstance(node.type, Number):
        low, high = node.type.low, node.type.high
        return algebra.number(low) if low == high else algebra.variable(_slot_for(node), low, high)
    if node.type.settled is None:
        return algebra.chosen(_slot_for(node), 2, [1])
    return algebra.compared(algebra.number(-1 if node.type.settled else 1), False)


class Analysis(Simplifier):
    """Floats must not decide a jump, so here each is a variable of its own, listed in `jumps`."""

    def __init__(self, known: Mapping[Expression, Expr] | None = None) -> None:
        super().__init__(known)
        self.jumps: dict[int, Expression] = {}  # by the slot that stands for it
        self._constants: dict[Expression, Fraction | None] = {}

    def apply(self, op: str, args: Sequence[Expression], *params: Fraction) -> Expression:
        """Raises `Unbounded` if it may be undefined, and ValueError if it is ill typed."""
        kinds = "".join("c" if isinstance(arg.type, Condition) else "n" for arg in args)
        has_places = op in ("round", "nearest", RESULT)
        fits = len(params) > 1 if op in LOOKUPS else len(params) == has_places
        if OPERATIONS[op].takes(len(args)) != kinds or not fits:
            raise ValueError(f"`{op}` does not take these arguments")
        return Expression(op, tuple(args), params, self._type(op, args, params))

    def constant_value(self, root: Expression) -> Fraction | None:
        """Its exact value, if it has one that no input changes."""
        for node in walk([root], self._constants):
            args, value = [self._constants[arg] for arg in node.args], None
            if node.op == CONSTANT:
                value = node.params[0]
            elif args and None not in args:
                value = meaning(node.op, args, node.params)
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
        if node.op not in LEAVES:
            return self.apply(node.op, node.args, *node.params)
        slot = range(len(inputs)).index(int(node.params[0]))
        kinds = {INPUT: NUMERALS, CHOICE: [Kind.CHOICE], FLAG: [Kind.FLAG]}
        if node.op == DIGITS:
            return digits(slot, whole_inputs(inputs)[slot], *map(int, node.params[1:3]))
        if inputs[slot].kind not in kinds[node.op]:
            raise ValueError(f"`{inputs[slot].name}` is another kind of input")
        if node.op == FLAG:
            return flag(slot)
        if node.op == INPUT:
            return variable(slot, inputs[slot])
        index = range(len(inputs[slot].choices)).index(int(node.params[2]))
        return choice(slot, inputs[slot], index)

    def _simplify(self, node: Expression) -> Expr:
        if node.op not in JUMPS:
            return super()._simplify(node)
        self.jumps[_slot_for(node)] = node
        return _stand_in(node)

    def _type(self, op: str, args: Sequence[Expression], params: Sequence[Fraction]) -> Type:
        parts = [self.simplified(arg) for arg in args]
        if op in COMPARISONS:
            return Condition(_settled(op, *parts))
        if op in _OPAQUE and None not in (known := list(map(self.constant_value, args))):
            self._range(op, args, params)  # refuses a divisor of 0
            return constant(meaning(op, known, params)).type
        if op in (*_OPAQUE, "round"):
            return self._range(op, args, params)
        result = _simplify(op, *parts)
        if OPERATIONS[op].gives_condition:
            return Condition(bool(result.low) if result.low == result.high else None)
        denominator = self._denominator(op, args) if OPERATIONS[op].is_exact else None
        return Number(
            _outward(result.low, ROUND_FLOOR),
            _outward(result.high, ROUND_CEILING),
            denominator if denominator and denominator <= _MAX_DENOMINATOR else None,
        )

    def _range(self, op: str, args: Sequence[Expression], params: Sequence[Fraction]) -> Number:
        first = self.simplified(args[0])
        if op in ROUNDINGS:
            return _rounded(op, first, args[0].number.denominator, params)
        if op in (RESULT, UNDEFINED):
            return _calculated(args[0], params)
        if op == "row":
            return Number(0.0, float(len(lookups.unpacked(params, len(args))[0])), 1)
        if op == "cell":
            index, (start, *values) = args[0].number, params
            if index.denominator != 1 or not start <= index.low <= index.high < start + len(values):
                raise ValueError("its index may lie outside its table")
            denominator = math.lcm(*{value.denominator for value in values})
            return Number(float(min(values)), float(max(values)), denominator)
        divisor = self.simplified(args[1])
        algebra.product([(divisor, -1)])  # refuses one that may be 0
        denominator = math.lcm(*(arg.number.denominator or 0 for arg in args))
        if not 0 < denominator <= _MAX_DENOMINATOR:
            raise ValueError("a remainder needs exact numbers")
        most = float(divisor.range.largest) - 1 / denominator
        most = _outward(
            min(most, first.high) if min(first.low, divisor.low) >= 0 else most, ROUND_CEILING
        )
        return (
            Number(0.0, most, denominator) if divisor.low > 0 else Number(-most, 0.0, denominator)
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


def _calculated(held: Expression, params: Sequence[Fraction]) -> Number:
    """An expression's result to so many decimals, or with none, whether it is undefined."""
    is_held = held.op == DIGITS and held.params[2] == calculations.LENGTH
    if not is_held or any(n not in range(calculations.KEPT_DECIMALS + 1) for n in params):
        raise ValueError("it needs an expression, and a few decimals")
    if not params:
        return Number(0.0, 1.0, 1)
    return Number(-calculations.LARGEST, calculations.LARGEST, 2 * 10 ** int(params[0]))


def _rounded(op: str, x: Expr, denominator: int | None, params: Sequence[Fraction]) -> Number:
    slack = _FLOAT_NOISE * float(x.range.largest)
    ends = [x.low - slack, x.high + slack]
    if op == "floor":  # an end that is whole but for noise must stay so
        is_converted = (denominator or 0) > 10**MAX_DECIMALS
        ends = [
            end + slack + side * is_converted * _UNIT_SLACK * abs(end)
            for end, side in ((x.low, -1), (x.high, 1))
        ]
    low, high = (float(meaning(op, [Fraction(end)], params)) for end in ends)
    return Number(low, high, 10 ** max(0, int(params[0])) if params else 1)


def type_faults(program: Program) -> Iterator[str]:
    if isinstance(program, Formula):
        roots = [*dict(program.definitions).values(), *program.roots]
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
