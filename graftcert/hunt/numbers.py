"""Values as people sometimes write them, each with what it means."""

from __future__ import annotations

import random

from graftcore.programs import Input, Kind
from graftlang import fixed_form, wholes

_WIDE = str.maketrans("0123456789", "０１２３４５６７８９")
_ARABIC = str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")
_TWO_VALUES = ("{}-{}", "{}–{}", "{} - {}", "{} to {}", "{} or {}", "{}/{}", "{} -> {}", "{}..{}")
_BOUNDS = ("<{}", "> {}", "≥{}", "<= {}", "over {}", "not {}", "{}+", "{} or more")
_BEFORE_UNIT = ("{}{}", "{} ({})", "{}, in {}", "{} US {}", "{} whole {}", "{} [{}]", "{}-{}")
_MISREAD = "{} + 1 + 1", "{} ** 2", "{}^2", "({}", "{})", "{} squared", "{}k", "half of {}", "{}!"


def odd_entry(item: Input, rng: random.Random) -> tuple[str, float | None]:
    """What follows the label, and its value in the input's own unit, if it has one value."""
    text = fixed_form.drawn(item, rng)
    value, others = float(text), [unit for unit in item.units if unit[1] != 1]
    whole, sign = int(abs(value)), "-" * (value < 0)
    half = (whole + 0.5) * (-1 if sign else 1)
    # A source may have made "over" a label, as in "over 30 years".
    shapes = [s for s in _TWO_VALUES + _BOUNDS if s.removesuffix(" {}") not in item.labels]
    spellings: list[tuple[str, float | None]] = [
        (f"{value:e}", value),
        (f"{value / 10:g}e1", value),
        (f"{value / 10:g} x 10^1", value),
        (f"{value / 100:g} hundred", value),
        (f"{value / 1000:g}k", value),
        (text.replace(".", ","), value),
        (text.replace(".", "·"), value),
        (text.replace(".", " point "), value),
        (text.translate(_WIDE), value),
        (text.translate(_ARABIC), value),
        (f"{sign}00{text.lstrip('-')}", value),
        (f"{value:.5f}", value),
        (f"{value:.9f}", value),
        (f"{value:+g}", value),
        (f"{-value:g}", -value),
        (f"−{abs(value):g}", -abs(value)),
        (f"({text})", value),
        (f"**{text}**", value),
        (f"{sign}{whole}½", half),
        (f"{sign}{whole} 1/2", half),
        (f"{sign}{whole} and a half", half),
        *((f"{sign}{whole}{mark}000", 1000 * float(f"{sign}{whole}")) for mark in " '_\u202f"),
        *((shape.format(text, f"{value * 1.2 + 1:.4g}"), None) for shape in shapes),
    ]
    if others and rng.random() < 0.3:
        unit, factor = rng.choice(others)
        number = f"{value / factor:.4g}"
        return rng.choice(_BEFORE_UNIT).format(number, unit), float(number) * factor
    return rng.choice(spellings)


def odd_whole(item: Input, rng: random.Random) -> tuple[str, str | None]:
    """The same for an input held as a whole number: at an edge, or just beside a valid one."""
    value = rng.choice([wholes.drawn(item, rng), rng.choice(wholes.hard_values(item))])
    text = wholes.shown(item, value)
    spellings: list[tuple[str, str | None]] = [
        (text, text),
        (f"**{text}**", text),
        (f'"{text.upper()}"', text),
    ]
    if item.kind is Kind.DATE:
        year, month, day = text.split("-")
        name = item.names[int(month) - 1][0]
        spellings += [(f"{day}-{name[:3]}-{year}", text), (f"{text}T09:30", text)]
        spellings += [(f"{year}-{x}", None) for x in ("02-30", "04-31", "13-01", "00-10")]
        spellings += [(x, None) for x in ("1900-02-29", f"{name} {year}", f"{name} 4-6, {year}")]
    elif item.kind is Kind.DIGITS:
        spellings += [
            (" ".join(text), text),
            (text + "7", None),
            (f"{text} 7", None),
            (text[1:], None),
        ]
    elif item.kind is Kind.EXPRESSION:
        spellings += [(text.replace(" * ", " x ").replace(" / ", " divided by "), text)]
        spellings += [(form.format(text), None) for form in _MISREAD]
    elif item.kind is Kind.ROW:
        taken = {name.casefold() for names in item.names for name in names}
        near = (f"{text}-XS", f"{text}7", f"spare {text}" if " " in text else f"Q{text}")
        spellings += [(name, None) for name in near if name.casefold() not in taken]
    else:
        spellings += [(words, "no") for words in ("was ruled out", "in her mother", "- negative")]
    return rng.choice(spellings)
