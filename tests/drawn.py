"""Random formulas that are sound over their inputs' ranges, each with its meaning in plain Python.

Nothing here uses graft. `pick` chooses one of a sequence, and is the only source of chance.
"""

import datetime
import math
import operator
import re
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction as F
from itertools import product

RANGES = {"a": ("0.5", "40"), "b": ("-20", "20"), "share": ("0", "1"), "cash": ("0", "99999")}
RANGES |= {"mass": ("3", "150"), "n": ("1", "99"), "k": ("-12", "30")}
POUND = "0.45359237"
INPUTS = {name: f"range: [{low}, {high}]" for name, (low, high) in RANGES.items()} | {
    "mass": f"range: [3, 150], units: {{kg: 1, lb: {POUND}}}",
    "n": "type: integer, range: [1, 99]",
    "k": "type: integer, range: [-12, 30]",
    "start": "type: date",
    "end": "type: date",
    "pin": "type: digits, length: 4",
    "rush": "type: flag",
    "kind": "choices: {hot: [hot], cold: [cold]}",
    "item": "row_of: goods",
}
Row = namedtuple("Row", "name price pack change")
GOODS = [
    Row("zorbex", "6.45", "24", "-0.125"),
    Row("quillan", "120", "7", "0"),
    Row("fendrix", "0.8", "50", "3.5"),
]
BANDS = [("-2.5", "9"), ("0", "0.35"), ("12.25", "41"), ("1000", "7.5")]
SHEETS = {
    "goods.csv (sample.goods)": [dict(zip(Row._fields, row, strict=True)) for row in GOODS],
    "rates.csv (sample.rates)": [{"limit": limit, "rate": rate} for limit, rate in BANDS],
}
TABLES = {
    "goods": "{file: goods.csv, keys: [name]}",
    "rates": "{file: rates.csv, keys: [limit], bands: [limit]}",
}
CONSTANTS = "2 3 7 0.5 1 10 1.75 -4 0.001 12 100 -0.3 365.25 1000 0 60000".split()
FIRST_DAY, LAST_DAY = datetime.date(1900, 1, 1), datetime.date(2100, 12, 31)
LARGEST = 10**7  # with four decimals, a field stays within its twelve digits
MOST_DECIMALS = 24
_NEAR = 1e-5  # of its range: so close to a jump, an approximate value may fall on either side


class Tie(Exception):
    """The manual allows either result here."""


@dataclass(frozen=True)
class Term:
    text: str
    value: Callable  # from the inputs, by name
    low: float = 0
    high: float = 1
    decimals: int | None = 0  # None if it is approximate

    @property
    def size(self):
        return max(-self.low, self.high)


def constant(text):
    x, decimals = F(text), len(text.partition(".")[2])
    return Term(f"({text})" if x < 0 else text, lambda _: x, x, x, decimals)


def applied(form, function, *args, decimals):
    """For a function whose extremes are at the ends of its arguments' ranges, or at 0."""
    ends = [{x.low, x.high, min(max(x.low, 0), x.high)} for x in args]
    values = [function(*corner) for corner in product(*ends)]
    text = form.format(*(x.text for x in args))
    return Term(
        text, lambda v: function(*(x.value(v) for x in args)), min(values), max(values), decimals
    )


def most_decimals(*terms):
    own = [term.decimals for term in terms]
    return None if None in own else max(own)


def clamped(x, low, high):
    if F(low) <= x.low and x.high <= F(high):
        return x
    args = x, constant(str(low)), constant(str(high))
    function = lambda x, low, high: min(max(x, low), high)  # noqa: E731
    return applied("clamp({}, {}, {})", function, *args, decimals=most_decimals(*args))


def half_away(x, places=0):
    scale = F(10) ** places
    return math.floor(abs(F(x)) * scale + F(1, 2)) / scale * (1 if x > 0 else -1)


def stepped(form, function, x, decimals=0, is_sharp=False):
    """A function that jumps."""
    term = applied(form, function, x, decimals=decimals)
    if is_sharp or x.decimals is not None:
        return term
    near = F(_NEAR * x.size)

    def value(v):
        if function((own := F(x.value(v))) - near) != function(own + near):
            raise Tie
        return function(own)

    return replace(term, value=value, low=function(x.low - near), high=function(x.high + near))


class Formulas:
    def __init__(self, pick):
        self._pick = pick

    def number(self, depth, is_exact=False):
        if not depth:
            return self._leaf()
        makers = [self._sum, self._product, self._extreme, self._choice, self._rounding]
        makers += [self._division, self._of_a_date, self._count, self._band]
        makers += [] if is_exact else [self._quotient, self._smooth] * 3
        return clamped(self._pick(makers)(depth, is_exact), -LARGEST, LARGEST)

    def _below(self, depth, is_exact):
        return self.number(self._pick([*range(depth), depth - 1]), is_exact)

    def _leaf(self):
        def given(name, decimals):
            return Term(name, lambda v: v[name], *map(F, RANGES[name]), decimals)

        def column(name, decimals):
            cells = [F(getattr(row, name)) for row in GOODS]
            return Term(
                f"item.{name}", lambda v: cells[v["item"]], min(cells), max(cells), decimals
            )

        leaves = [given(name, 6) for name in ("a", "b", "share", "cash", "a", "b")]
        leaves += [given("mass", 14), given("n", 0), given("k", 0)]
        leaves += [column("price", 2), column("pack", 0), column("change", 3)]
        leaves += [
            Term("pin", lambda v: F(v["pin"]), 0, 9999),
            Term("pin[1]", lambda v: F(v["pin"][1]), 0, 9),
            Term("pin[-2:]", lambda v: F(v["pin"][-2:]), 0, 99),
        ]
        return self._pick(leaves + [None] * 4) or constant(self._pick(CONSTANTS))

    def _sum(self, depth, is_exact):
        x, y = self._below(depth, is_exact), self._below(depth, is_exact)
        form, function = self._pick([("({} + {})", operator.add), ("({} - {})", operator.sub)])
        return applied(form, function, x, y, decimals=most_decimals(x, y))

    def _product(self, depth, is_exact):
        x, y = self._below(depth, is_exact), self._below(depth, is_exact)
        decimals = None if most_decimals(x, y) is None else x.decimals + y.decimals
        if (decimals or 0) > MOST_DECIMALS:
            return applied("(-{})", operator.neg, x, decimals=x.decimals)
        return applied("({} * {})", operator.mul, x, y, decimals=decimals)

    def _extreme(self, depth, is_exact):
        x, y = self._below(depth, is_exact), self._below(depth, is_exact)
        if not (function := self._pick([min, max, min, max, None])):
            return applied("abs({})", abs, x, decimals=x.decimals)
        form = function.__name__ + "({}, {})"
        return applied(form, function, x, y, decimals=most_decimals(x, y))

    def _choice(self, depth, is_exact):
        test = self.condition(depth - 1)
        x, y = self._below(depth, is_exact), self._below(depth, is_exact)
        span = min(x.low, y.low), max(x.high, y.high), most_decimals(x, y)
        text = f"({x.text} if {test.text} else {y.text})"
        return Term(text, lambda v: (x if test.value(v) else y).value(v), *span)

    def _count(self, depth, is_exact):
        test = self.condition(depth - 1)
        return Term(f"(1 * {test.text})", lambda v: F(test.value(v)))

    def _rounding(self, depth, is_exact):
        """A quotient of exact numbers is rounded exactly."""
        is_sharp, places = self._pick([False, True]), self._pick([0, 1, 2, -1])
        x = self._quotient(depth, True) if is_sharp else self._below(depth, False)
        form, function, decimals = self._pick(
            [
                (f"round({{}}, {places})", lambda x: half_away(x, places), max(places, 0)),
                (f"round_even({{}}, {places})", lambda x: round(F(x), places), max(places, 0)),
                ("floor({})", lambda x: F(math.floor(x)), 0),
                ("ceil({})", lambda x: F(math.ceil(x)), 0),
            ]
        )
        return stepped(form, function, x, decimals, is_sharp)

    def _positive(self, x):
        if x.low >= F(1, 1000):
            return x
        least = constant(self._pick(["1", "0.5", "0.01"]))
        guards = [("max({}, {})", max), ("(abs({}) + {})", lambda x, least: abs(x) + least)]
        return applied(*self._pick(guards), x, least, decimals=most_decimals(x, least))

    def _divisor(self, depth, is_exact):
        x = self._pick([None, *map(constant, ("7", "3", "0.3", "8", "-6"))][: self._pick([1, 6])])
        x = x or self._below(depth, is_exact)
        return x if x.high <= -F(1, 1000) else self._positive(x)

    def _quotient(self, depth, is_exact):
        x, y = self._below(depth, is_exact), self._divisor(depth, is_exact)
        return applied("({} / {})", operator.truediv, x, y, decimals=None)

    def _division(self, depth, is_exact):
        x, y = self._below(depth, True), self._divisor(depth, True)
        if self._pick([False, True]):
            return applied("({} // {})", lambda x, y: F(x // y), x, y, decimals=0)
        rest = applied("({} % {})", operator.mod, x, y, decimals=most_decimals(x, y))
        return replace(rest, low=min(y.low, 0), high=max(y.high, 0))

    def _smooth(self, depth, is_exact):
        x, name = self._below(depth, False), self._pick("ln sqrt exp tanh power varying".split())
        if name == "power":
            power = self._pick(["2", "3", "0.5", "-1", "1.5", "-0.329", "-2"])
            x = clamped(x, -1000, 1000)
            x = x if power in "23" else self._positive(x)
            return applied(f"({{}} ** {power})", lambda x: x ** F(power), x, decimals=None)
        if name == "varying":
            base, power = clamped(x, "0.5", 20), clamped(self._below(depth, False), -3, 3)
            return applied("({} ** {})", math.pow, base, power, decimals=None)
        if name == "ln":
            return applied("ln({})", math.log, self._positive(x), decimals=None)
        if name == "sqrt" and x.low < 0:
            x = applied("abs({})", abs, x, decimals=x.decimals)
        x = clamped(x, -40, 9) if name == "exp" else x
        return applied(name + "({})", getattr(math, name), x, decimals=None)

    def _band(self, depth, is_exact):
        def place(x):
            return next((n for n, (limit, _) in enumerate(BANDS) if x <= F(limit)), len(BANDS) - 1)

        row = stepped("rates[{}].rate", place, clamped(self._below(depth, False), -999, 999))
        rates = [F(rate) for _, rate in BANDS]
        return Term(row.text, lambda v: rates[row.value(v)], min(rates), max(rates), 2)

    def _date(self, depth):
        name, form = self._pick(["start", "end"]), self._pick(range(4 if depth else 2))
        if form < 2:
            return Term(name, lambda v: v[name])
        if form == 2:
            x, function = self._date(depth - 1), self._pick([min, max])
            text = f"{function.__name__}({name}, {x.text})"
            return Term(text, lambda v: function(v[name], x.value(v)))
        days = clamped(self.number(depth - 1, True), -9999, 9999)
        days = stepped("floor({})", math.floor, days) if days.decimals else days
        text = f"({name} + {days.text})"
        return Term(text, lambda v: v[name] + datetime.timedelta(int(days.value(v))))

    def _of_a_date(self, depth, is_exact):
        x, part = self._date(depth - 1), self._pick(["", "", "year", "month", "day", "weekday"])
        if not part:
            y = self._date(0)
            text = f"({x.text} - {y.text})"
            return Term(text, lambda v: F((x.value(v) - y.value(v)).days), -99999, 99999)
        if part == "weekday":
            return Term(f"{x.text}.weekday", lambda v: F(x.value(v).weekday()), 0, 6)
        span = {"year": (1800, 2200), "month": (1, 12), "day": (1, 31)}[part]
        return Term(f"{x.text}.{part}", lambda v: F(getattr(x.value(v), part)), *span)

    def condition(self, depth):
        form = self._pick(["compare"] * 4 + ["given", "dates"] + ["and", "or", "not"] * bool(depth))
        if form == "given":
            return self._pick(
                [
                    Term("rush", lambda v: v["rush"]),
                    Term("(kind == 'hot')", lambda v: v["kind"] == 0),
                    Term("(item.name != 'quillan')", lambda v: v["item"] != 1),
                    Term("(n in (1, 7, 99))", lambda v: v["n"] in (1, 7, 99)),
                ]
            )
        if form in ("and", "or", "not"):
            x, y = self.condition(depth - 1), self.condition(depth - 1)
            if form == "not":
                return Term(f"(not {x.text})", lambda v: not x.value(v))
            both = all if form == "and" else any
            return Term(f"({x.text} {form} {y.text})", lambda v: both([x.value(v), y.value(v)]))
        sign, name = self._pick(
            [*zip("< <= > >= == !=".split(), "lt le gt ge eq ne".split(), strict=True)]
        )
        x, y = (
            self._date(depth) if form == "dates" else self._below(depth + 1, False) for _ in "xy"
        )

        def value(v):
            own = x.value(v), y.value(v)
            if most_decimals(x, y) is None and abs(own[0] - own[1]) <= _NEAR * max(x.size, y.size):
                raise Tie
            return getattr(operator, name)(*own)

        return Term(f"({x.text} {sign} {y.text})", value)


def source_body(terms, decimals):
    """Defines and says `y0`, `y1` and so on, with only the inputs and tables that they read."""
    words = {"a", *re.findall(r"\w+", " ".join(term.text for term in terms))}
    words |= {"goods"} if "item" in words else set()
    tables = [f"  {name}: {text}" for name, text in TABLES.items() if name in words]
    inputs = [f"  {name}: {{{text}}}" for name, text in INPUTS.items() if name in words]
    lets = [f'  y{n}: "{term.text}"' for n, term in enumerate(terms)]
    say = " ".join(f"{{y{n}:.{decimals}f}}" for n in range(len(terms)))
    lines = ["glossary: false", *["tables:"] * bool(tables), *tables, "inputs:", *inputs]
    return "\n".join([*lines, "let:", *lets, f'say: "{say}"'])


def given(rng):
    """A value for each input. Ends, and short numbers, make ties and halves likely."""
    values = {}
    for name, ends in RANGES.items():
        low, high = map(F, ends)
        places = 0 if name in "nk" else rng.choice([0, 0, 1, 1, 2, 6])
        inside = low + (high - low) * F(rng.random() ** rng.choice([1, 1, 4]))
        values[name] = min(max(round(rng.choice([low, high, 0, *[inside] * 9]), places), low), high)
    if rng.random() < 0.3:
        values["mass"] = F(rng.randint(70, 3300), 10) * F(POUND)
    for name in ("start", "end"):
        day = FIRST_DAY + (LAST_DAY - FIRST_DAY) * rng.random()
        hard = [FIRST_DAY, LAST_DAY, datetime.date(2000, 2, 29), datetime.date(2023, 12, 31)]
        values[name] = rng.choice([*hard, *[day] * 6])
    pin = rng.choice([0, 9999, *rng.sample(range(10**4), 6)])
    chosen = {"rush": rng.randrange(2), "kind": rng.randrange(2), "item": rng.randrange(len(GOODS))}
    return values | chosen | {"pin": f"{pin:04}"}
