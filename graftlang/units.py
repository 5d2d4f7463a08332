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
th | nd | rd
ukat/L | µkat/L
"""

_ORDINARY = """
years | year | yrs | yr | y | yo | y/o
months | month | mo | mos | mth | mths | mnth | mnths
weeks | week | wk | wks
days | day
hours | hour | hr | hrs | h
minutes | minute | min | mins
seconds | sec | secs | s
ms
kg | kgs | kilograms | kilogram | kilos | kilo | kilogrammes | kilogramme
g | grams | gram | gm | gms | grammes | gramme
mg | milligrams | milligram
ug | µg | mcg | micrograms | microgram
lb | lbs | pounds | pound
oz | ounces | ounce | ozs
st | stone | stones
tonnes | tons | tonne | ton
m | meters | metres | meter | metre
cm | centimeters | centimetres | centimeter | centimetre | cms
mm | millimeters | millimetres | millimeter | millimetre
km | kilometers | kilometres | kilometer | kilometre | kms
in | inch | inches
ft | feet | foot
yd | yards | yard | yds
mi | miles | mile
L | liters | litres | liter | litre
mL | milliliters | millilitres | milliliter | millilitre | cc
fL | femtoliters | femtolitres
gal | gallons | gallon
°C | C | Celsius | centigrade | ℃ | degC | ºC | oC
°F | F | Fahrenheit | ℉ | degF | ºF
kelvin | kelvins
Rankine
% | percent | pct | per cent | % per year | % a year | % per annum | percent per year \
| percent a year
bps | basis points
$ | USD | dollars | dollar | bucks | buck
€ | EUR | euros | euro
£ | GBP | quid | pounds sterling
cents | cent | ¢
mg/dL | mg per dL | mg% | mg/100 mL | mgs/dL | milligrams per deciliter
mg/L | mg per L
mg/mL
g/dL | g per dL | gm/dL | grams per deciliter
g/L | g per L | gm/L | grams per liter
ug/dL | µg/dL | mcg/dL
ug/L | µg/L
ug/mL | µg/mL
ng/mL
ng/dL
ng/L
pg/mL
mol/L
mmol/L | mmol per L | mmol per liter | millimoles per liter
mmol/mol
umol/L | µmol/L | micromol/L | mcmol/L
nmol/L
pmol/L
mEq/L | mEq per L | mEq per liter | milliequivalents per liter
U/L | IU/L | units/L | U per liter | units per liter
U/mL | IU/mL
10^9/L | 10*9/L | 10⁹/L | 10E9/L | 109/L
10^3/uL | 10^3/µL | 10*3/uL | 10³/µL | 10E3/uL | K/uL | K/µL | 1000/uL \
| 1000/µL | 1000 cells/uL | thousand/uL | 10^3/mm3 | 10³/mm³ | K/mm3 | 103/uL | 103/µL | 103/mm3
10^6/uL | 10^6/µL
10^12/L
/uL | /µL | per uL | per µL | cells/uL | cells/µL | /mm3 | /mcL | per microliter \
| /mm³ | /mm^3 | per mm3 | cells/mm3 | /cumm | per cubic millimeter
/nL
/L
/dL
/mL
/kg | per kg
/lb | per lb
/year | /yr | per year | a year | per annum
/month | /mo | per month | a month | % monthly
/week | per week | a week
/min | bpm | per min | per minute | /minute | beats/min | beats/minute | beats per minute \
| breaths/min | breaths/minute | breaths per minute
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
# Among an input's `units`, these stand for no unit at all, and for any that is not listed.
BARE, UNLISTED = "none", "other"
# People give all their values in one system: of each pair, the first or the second.
_EVERYDAY = {*"kg g m cm mm km L mL °C".split()}, {*"lb oz st in ft yd mi gal °F".split()}
_LABORATORY = {"mmol/L", "umol/L", "nmol/L", "g/L"}, {"mg/dL", "g/dL", "ug/dL", "ng/dL"}
SYSTEMS = (*_EVERYDAY, *_LABORATORY)
MEASURES = {*_EVERYDAY[0], *_EVERYDAY[1], "kelvin", "/kg", "/lb"}
# An input that takes one of a set must know the others, which follow the same words: "degrees".
COMPANIONS = {"°C", "°F", "kelvin", "Rankine"}, {*CURRENCIES, "cents"}
TIMES = {"years", "months", "weeks", "days", "hours", "minutes", "seconds"}
_ONLY_WRITTEN = {"st", "oz", "mm", "yd", "ft", "cents"}  # nobody means these by a bare number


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


def base_unit(number: Input) -> str:
    """How to write the unit with the factor 1, if a bare number could be taken for another."""
    own = (spelling for spelling, factor in number.units if factor == 1)
    return next(own, "") if len(guesses(number)) > 1 else ""


def guesses(number: Input) -> dict[float, str]:
    """The units in which a bare number may be meant, by their factors."""
    if (accepted_units(number) or {}).get(BARE) == 1:
        return {1.0: ""}
    never = _ONLY_WRITTEN | (TIMES if number.quantity == "age" else set())
    accepted = reversed((accepted_units(number) or {}).items())
    return {1.0: ""} | {f: unit for unit, f in accepted if f == 1 or unit not in never}


def rivals(number: Input) -> set[float]:
    """Of those, the ones that are as likely as the base unit, where nothing else tells.

    A laboratory's unit is none, nor is one that a source with units of its own only inherited.
    """
    own = {factor for _, factor in number.units[: number.own_units or None]}
    likely = guesses(number)
    return {
        factor
        for factor, unit in likely.items()
        if likely[1.0] and factor != 1 and (unit in TIMES or (factor in own and "/" not in unit))
    }


def system_of(unit: str) -> int | None:
    """Its place in `SYSTEMS`. The other of its pair differs in the last bit."""
    return next((place for place, own in enumerate(SYSTEMS) if unit in own), None)
