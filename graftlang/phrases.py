"""When two phrases are the same."""

from __future__ import annotations

import re
import unicodedata

from graftcore.programs import NAME, Formula, Kind, Program


def normal_form(phrase: str) -> str:
    """What is left of a phrase when letter case and spacing are ignored."""
    spaced = " ".join(unicodedata.normalize("NFC", phrase).casefold().replace("’", "'").split())
    return re.sub(r" (?=[?!])", "", spaced)


def plain_form(question: str) -> str:
    """The same, and without the marks at its end."""
    return normal_form(question).rstrip(" .?!") or question


def inflections(phrase: str) -> list[str]:
    """Other forms in which a formula's phrase counts: `monthly payments`, `fib 4`, `returning`."""
    forms = [phrase.replace("-", " "), phrase.replace("-", "")] if "-" in phrase[1:] else []
    if re.search(r"(?<![A-Za-z'’])[A-Za-z][a-z]{2,}$", phrase) and not phrase.endswith("s"):
        stem = re.sub("(?<=[^aeiou])y$", "i", phrase)
        forms.append(stem + "es" if re.search("(i|x|z|ch|sh)$", stem) else phrase + "s")
        forms += [stem.removesuffix("e") + "ed", phrase.removesuffix("e") + "ing"] * (
            " " not in phrase
        )
    elif re.search("[a-z]{3}s$", phrase) and " " in phrase:
        forms.append(phrase[:-1])
    return forms


def alarms(phrase: str) -> list[str]:
    """A rule that overrides also takes these, since a miss is worse than a false alarm."""
    forms = [phrase, *inflections(phrase)]
    return [*dict.fromkeys([*forms, *(re.sub("['’]", "", form) or form for form in forms)])]


def without_numbers(question: str) -> str:
    return " ".join(word for word in question.split() if not re.match(r"\W*\d", word)) or question


def without_values(example: str, program: Program) -> str:
    """An example, less whatever would give an input, so that other values can be added to it."""
    if not (isinstance(program, Formula) and program.call):
        return without_numbers(example)
    values = [r'"[^"]*"|“[^”]*”|\S*[\d@]\S*']
    for item in program.inputs:
        words = [*(text for _, own in item.choices for text in own), *dict(item.units)]
        values += [rf"(?i:(?<!\w){re.escape(word)}(?!\w))" for word in sorted(words, key=len)[::-1]]
        for label in item.labels if item.kind is Kind.TEXT else ():
            start, _, end = map(re.escape, map(str.strip, label.removeprefix("*").partition("{}")))
            if item.pattern == NAME:
                values.append(rf"(?<=(?i:\b{start}))( [A-Z]\w*)+")
            elif end:
                values.append(rf"(?i:\b{start}\b(.*? {end}\b)?)")
            elif not item.pattern:
                values.append(rf"(?i:\b{start}(?!\w).*)")
    return " ".join(re.sub("|".join(values), "", example).split()) or example
