"""Check how a formula speaks: its `locale`, its `refusal` and its `conversation`."""

from __future__ import annotations

import re

from babel import Locale, UnknownLocaleError
from babel.dates import get_date_format
from babel.numbers import get_decimal_symbol, get_group_symbol

from graftcore.errors import GraftError
from graftcore.programs import MARKS, PROBLEMS
from graftfront.document import Document


def read_locale(document: Document) -> Locale | None:
    if "locale" not in document.data:
        return None
    name = document.data["locale"]
    try:
        return Locale.parse(name.replace("-", "_"))
    except (UnknownLocaleError, ValueError) as error:
        fix = "use a CLDR name, such as de, fr or en-GB"
        raise GraftError(f"there is no locale {name!r}", document.at("locale"), fix) from error


def marks_in(locale: Locale | None) -> tuple[str, str]:
    return (get_group_symbol(locale), get_decimal_symbol(locale)) if locale else MARKS


def date_order(locale: Locale | None) -> str:
    letters = re.sub("[^dMy]", "", get_date_format("short", locale).pattern) if locale else ""
    return {"d": "dmy", "M": "mdy"}.get(letters[:1], "")


def read_conversation(document: Document) -> bool:
    return str(document.data.get("conversation", document.dialect.conversation)).lower() == "true"


def read_refusal(document: Document) -> str:
    if "refusal" not in document.data:
        return ""
    text: str = document.data["refusal"].rstrip("\n")
    # As in `say`, doubled braces stand for one. A refusal has no other fields, so one will do.
    if "{{" in text.replace(PROBLEMS, ""):
        text = PROBLEMS.join(
            part.replace("{{", "{").replace("}}", "}") for part in text.split(PROBLEMS)
        )
    if text.count(PROBLEMS) > 1:
        raise GraftError(f"`refusal` has {PROBLEMS} twice", document.at("refusal"), "keep one")
    return text
