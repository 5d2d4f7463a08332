"""Units that the number reader knows. A row holds the spellings of one unit."""

from __future__ import annotations

import re

from graftcore.programs import Input

# Words and signs that change what a number means. No input accepts one that it does not list.
_NEVER_ASSUMED = """
k | thousand
million | millions | mn
billion | bn
hundred
dozen
½ | ¼ | ¾
th | nd | rd
below zero
ukat/L | µkat/L
"""

_ORDINARY = """
years | year | yrs | yr | y | yo | y/o
months | month | mo | mos
weeks | week | wk | wks
days | day
hours | hour | hr | hrs | h
minutes | minute | min | mins
seconds | sec | s
ms
kg | kgs | kilograms | kilogram | kilos | kilo
g | grams | gram | gm | gms
mg | milligrams
ug | µg | mcg
lb | lbs | pounds | pound
oz | ounces | ounce | ozs
st | stone | stones
tonnes | tons
m | meters | metres | meter | metre
cm | centimeters | centimetres | cms
mm | millimeters | millimetres
km | kilometers | kilometres
in | inch | inches
ft | feet | foot
yd | yards
mi | miles | mile
L | liters | litres
mL | milliliters | millilitres
fL | femtoliters | femtolitres
gal | gallons
°C | C | Celsius | ℃
°F | F | Fahrenheit | ℉
kelvin
% | percent | pct | per cent | % per year | % a year
bps | basis points
$ | USD | dollars | bucks
€ | EUR | euros | euro
£ | GBP
cents
mg/dL | mg per dL | mg% | mg/100 mL
mg/L | mg per L
mg/mL
g/dL | g per dL
g/L | g per L
ug/dL | µg/dL | mcg/dL
ug/L | µg/L
ug/mL | µg/mL
ng/mL
ng/dL
ng/L
pg/mL
mol/L
mmol/L | mmol per L
mmol/mol
umol/L | µmol/L | micromol/L
nmol/L
pmol/L
mEq/L
U/L | IU/L | units/L
U/mL | IU/mL
10^9/L | 10*9/L | 10⁹/L | 10E9/L | 109/L
10^3/uL | 10^3/µL | 10*3/uL | 10³/µL | 10E3/uL | K/uL | K/µL | 1000/uL \
| 1000/µL | 1000 cells/uL | thousand/uL | 10^3/mm3
10^6/uL | 10^6/µL
10^12/L
/uL | /µL | per uL | per µL | cells/uL | cells/µL | /mm3 | /mcL | per microliter
/nL
/L
/dL
/mL
/kg | per kg
/lb | per lb
/year | /yr | per year | a year | per annum
/month | /mo | per month | a month | % monthly
/week | per week | a week
/min | bpm
/day | per day | a day
mmHg | mm Hg
kPa
psi
mph
km/h | kph
m/s
kcal
kJ
kW
kWh
"""

# Also an English word, so it is a unit only after a number or a bracket.
WORDLIKE = "in"
CURRENCIES = "$€£"
# Measures in two parts, such as "5 ft 10 in": the smaller unit, and how many make the larger.
COMPOUND = {"ft": ("in", 12), "lb": ("oz", 16), "st": ("lb", 14)}
# These are never read in two parts, so "2 kg 500 g" is in doubt.
UNREAD_PARTS = {"kg": "g", "m": "cm", "years": "months", "hours": "minutes"}


def _fold(spelling: str) -> str:
    """Spellings that differ only in case, spacing or a leading "x" before a power are one."""
    return re.sub(r"^[x×*](?=\d)", "", "".join(spelling.casefold().split()).rstrip("."))


def _rows(table: str) -> dict[str, tuple[str, ...]]:
    rows = [tuple(line.split(" | ")) for line in table.strip().splitlines()]
    return {row[0]: row for row in rows}


NEVER_ASSUMED = frozenset(_rows(_NEVER_ASSUMED))
KNOWN = _rows(_NEVER_ASSUMED) | _rows(_ORDINARY)
_BY_SPELLING = {_fold(spelling): unit for unit, row in KNOWN.items() for spelling in row}


def unit_of(spelling: str) -> str:
    """The known unit that `spelling` names, or else a unit of its own."""
    return _BY_SPELLING.get(_fold(spelling), _fold(spelling))


def accepted_units(number: Input) -> dict[str, float] | None:
    """Unit to factor. With no `units`, the labels decide; if they name none, None: any unit."""
    if number.units:
        return {unit_of(spelling): factor for spelling, factor in number.units}
    words = [
        word
        for label in (number.name, *number.labels)
        for word in re.split(r"[\s_(){}\[\]-]+", label)
        if word != WORDLIKE and (len(word) > 1 or (word and label.startswith("{}")))
    ]
    named = {unit_of(word): 1.0 for word in words if _fold(word) in _BY_SPELLING}
    return named or None


def factors(number: Input) -> list[float]:
    """Every factor that can apply to the number as written."""
    return [1.0, *(accepted_units(number) or {}).values()]
