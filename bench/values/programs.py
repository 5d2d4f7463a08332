"""Random programs, each with what `decimal` and `datetime` say that it must answer."""

from __future__ import annotations

import calendar
import datetime
import json
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

Inputs = dict[str, Any]
Term = tuple[str, Callable[[Inputs], Any]]  # as a source writes it, and in Python
_ROWS, _CODE_DIGITS = 24, 10
_LIMITS = ("0.5", "2", "9.75", "120", "999")
_SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]
_DATE_FORMATS = ("%Y-%m-%d", "%A %d %B %Y", "%d.%m.%Y", "%B %d, %Y")
_SOURCE = """graft: 0.3
name: {name}
scope: {{kind: keywords, any: [{name}]}}
tables:
  goods: {{file: {name}-goods.csv, keys: [sku]}}
  rates: {{file: {name}-rates.csv, keys: [tier, up_to], bands: [up_to]}}
inputs:
  sum_due: {{labels: [balance], range: [-999, 999], glossary: false}}
  count: {{type: integer, range: [1, 99], glossary: false}}
  start: {{type: date, labels: [start]}}
  code: {{type: digits, length: {digits}, labels: [code]}}
  urgent: {{type: flag}}
  item: {{row_of: goods, named_by: [sku]}}
let: {lets}
say: {say}
"""


def invented_word(rng: random.Random) -> str:
    return "".join(rng.choices(_SYLLABLES, k=rng.choice([2, 3])))


def _rounded(value: Decimal, places: int) -> Decimal:
    return value.quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP) + 0  # and no minus zero


def _floor(a: Decimal, b: Decimal) -> Decimal:
    return (a / b).to_integral_value(ROUND_FLOOR)


@dataclass(frozen=True)
class Case:
    prompt: str
    answer: str


class RandomProgram:
    def __init__(self, name: str, seed: int) -> None:
        self.name, self._rng = name, random.Random(seed)
        rng = self._rng
        self._goods = {
            f"{name[0].upper()}X-{number:03}": (invented_word(rng), self._decimal(99), n % 2 + 1)
            for n, number in enumerate(rng.sample(range(1000), _ROWS))
        }
        self._rates = {(tier, Decimal(x)): self._decimal(50) for tier in (1, 2) for x in _LIMITS}
        self._money, self._whole, self._days = self._number(2), self._integer(2), self._integer(1)
        self._when, self._format = self._condition(), rng.choice(_DATE_FORMATS)
        self._places = rng.randrange(3)

    def write(self, folder: Path) -> Path:
        goods = [f"{sku},{word},{price},{tier}" for sku, (word, price, tier) in self._goods.items()]
        rates = [f"{tier},{limit},{rate}" for (tier, limit), rate in self._rates.items()]
        for stem, rows in (
            ("goods", ["sku,word,price,tier", *goods]),
            ("rates", ["tier,up_to,rate", *rates]),
        ):
            (folder / f"{self.name}-{stem}.csv").write_text("\n".join(rows), "utf-8")
        lets = {"money": self._money[0], "whole": self._whole[0], "end": f"start + {self._days[0]}"}
        money = f"{{money:,.{self._places}f}}"
        say = [
            {"when": self._when[0], "text": f"{money} {{item.word}} {{whole:03d}}"},
            {"text": f"{money} {{end:{self._format}}}"},
        ]
        text = _SOURCE.format(
            name=self.name, digits=_CODE_DIGITS, lets=json.dumps(lets), say=json.dumps(say)
        )
        (path := folder / f"{self.name}.graft").write_text(text, "utf-8")
        return path

    def case(self, rng: random.Random) -> Case:
        year, month = (
            rng.choice([1900, 2000, 2024, 2100, rng.randint(1900, 2100)]),
            rng.choice([2, 12, rng.randint(1, 12)]),
        )
        last = calendar.monthrange(year, month)[1]
        edge = Decimal(rng.choice(_LIMITS[:-1])) + Decimal(rng.choice([-1, 0, 1])) / 100
        given: Inputs = {
            "sum_due": rng.choice([1, -1])
            * rng.choice(
                [edge, Decimal(rng.randrange(999_000)) / 1000, Decimal(rng.randrange(1998)) / 2]
            ),
            "count": Decimal(rng.randint(1, 99)),
            "start": datetime.date(year, month, rng.choice([last, rng.randint(1, last)])),
            "code": f"{rng.randrange(10**_CODE_DIGITS):0{_CODE_DIGITS}}",
            "urgent": rng.random() < 0.5,
            "item": rng.choice([*self._goods]),
        }
        day = given["start"].strftime(rng.choice(["%Y-%m-%d", "%d %B %Y", "%b %d, %Y"]))
        parts = [f"balance {given['sum_due']}", f"count {given['count']}", f"start {day}"]
        parts += [
            f"code {given['code']}",
            given["item"],
            f"urgent: {'yes' if given['urgent'] else 'no'}",
        ]
        with localcontext(prec=60):
            answer = self._answer(given)
        return Case(f"{self.name}: {', '.join(rng.sample(parts, len(parts)))}", answer)

    def _answer(self, given: Inputs) -> str:
        money = f"{_rounded(self._money[1](given), self._places):,f}"
        if self._when[1](given):
            return f"{money} {self._goods[given['item']][0]} {int(self._whole[1](given)):03d}"
        end = given["start"] + datetime.timedelta(int(self._days[1](given)))
        return f"{money} {end:{self._format}}"

    def _decimal(self, most: int) -> Decimal:
        return Decimal(self._rng.randint(1, most * 200)) / 200

    def _rate(self, given: Inputs) -> Decimal:
        limit = min(x for x in map(Decimal, _LIMITS) if x >= abs(given["sum_due"]))
        return self._rates[self._goods[given["item"]][2], limit]

    def _integer(self, depth: int) -> Term:
        rng = self._rng
        k, at = rng.choice([2, 3, 7, 10, 11, 97]), rng.randrange(_CODE_DIGITS)
        if not depth:
            part = rng.choice(["day", "month"])
            leaves: list[Term] = [
                ("count", lambda v: v["count"]),
                (f"code[{at}]", lambda v: Decimal(v["code"][at])),
                (f"start.{part}", lambda v: Decimal(getattr(v["start"], part))),
                ("start.weekday", lambda v: Decimal(v["start"].weekday())),
                (f"(code % {k})", lambda v: Decimal(int(v["code"]) % k)),
                ("floor(sum_due)", lambda v: Decimal(math.floor(v["sum_due"]))),
                (f"ceil(sum_due / {k})", lambda v: Decimal(math.ceil(v["sum_due"] / k))),
                (
                    f"sum(code[i] * (i % {k}) for i in range({_CODE_DIGITS}))",
                    lambda v: Decimal(sum(int(x) * (i % k) for i, x in enumerate(v["code"]))),
                ),
            ]
            return rng.choice(leaves)
        (a, f), (b, g) = self._integer(depth - 1), self._integer(0)
        terms: list[Term] = [
            (f"({a} + {k} * {b})", lambda v: f(v) + k * g(v)),
            (f"({a} - {b})", lambda v: f(v) - g(v)),
            (f"({a} // {k})", lambda v: _floor(f(v), Decimal(k))),
            (f"({a} % {k})", lambda v: f(v) - k * _floor(f(v), Decimal(k))),
            (f"({a} % count)", lambda v: f(v) - v["count"] * _floor(f(v), v["count"])),
            (f"({a} if urgent else {b})", lambda v: f(v) if v["urgent"] else g(v)),
        ]
        return rng.choice(terms)

    def _number(self, depth: int) -> Term:
        rng, k = self._rng, self._decimal(3)
        if not depth:
            leaves: list[Term] = [
                ("sum_due", lambda v: v["sum_due"]),
                ("item.price", lambda v: self._goods[v["item"]][1]),
                ("rates[item.tier, abs(sum_due)].rate", self._rate),
            ]
            return rng.choice(leaves)
        (a, f), (b, g), places = self._number(depth - 1), self._number(0), rng.randrange(3)
        terms: list[Term] = [
            (f"({a} * count + {b})", lambda v: f(v) * v["count"] + g(v)),
            (f"({a} - {k} * {b})", lambda v: f(v) - k * g(v)),
            (f"round({a} * {k}, {places})", lambda v: _rounded(f(v) * k, places)),
            (f"round({a}, {places})", lambda v: _rounded(f(v), places)),
            (f"max({a}, {b})", lambda v: max(f(v), g(v))),
            (f"({a} % {k})", lambda v: f(v) - k * _floor(f(v), k)),
        ]
        return rng.choice(terms)

    def _condition(self) -> Term:
        (a, f), (b, g) = self._number(0), self._integer(0)
        terms: list[Term] = [
            (f"urgent or {a} <= {b}", lambda v: v["urgent"] or f(v) <= g(v)),
            (f"{b} % 2 == 0", lambda v: g(v) % 2 == 0),
            ("any(code[i] == 7 for i in range(6))", lambda v: "7" in v["code"][:6]),
            ("all(code[i] > 1 for i in range(3))", lambda v: min(v["code"][:3]) > "1"),
            ('start < "2010-01-01"', lambda v: v["start"].year < 2010),
        ]
        return self._rng.choice(terms)
