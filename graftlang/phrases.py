"""When two phrases are the same."""

from __future__ import annotations

import re
import unicodedata


def normal_form(phrase: str) -> str:
    """What is left of a phrase when letter case and spacing are ignored."""
    spaced = " ".join(unicodedata.normalize("NFC", phrase).casefold().replace("’", "'").split())
    return re.sub(r" (?=[?!])", "", spaced)
