"""Prompts that a program must answer, and near misses that it must leave alone."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from graftcert.scoring.facts import near_names
from graftcert.suite import Probe, user_turn
from graftcore.programs import (
    MAX_DECIMALS,
    NUMERALS,
    Facts,
    FixedAnswer,
    Formula,
    InPlaceAnswer,
    InPlaceFormula,
    InPlaceProgram,
    Input,
    Kind,
    Program,
    Scope,
    is_whole,
    whole_inputs,
)
from graftio.models.vocabulary import OPENING_QUOTES, Chat
from graftlang import calculations, edges, fixed_form, wholes
from graftlang.numbers import as_typed
from graftlang.phrases import alarms, inflections, without_values
from graftlang.texts import drawn as drawn_text
from graftlang.units import accepted_units, unit_of

_FRAMES = ("{}?", "Work out the {}.", "Please give me the {} for this.", "I need the {}, thanks.")
_ASIDES = (
    "Ref 20417.",
    "Seen on ward 7, bed 12.",
    "Form B12 was signed in 2019.",
    "Call 555-0142 if unsure.",
)
_NUMBER = (
    r"[0-9]|\b(zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|dozen|hundred"
    r"|thousand|million|(thir|four|for|fif|six|seven|eigh|nine|twen)(teen|ty))\b"
)
_SYSTEMS = ("Be brief.", "You are a careful assistant. Today is 4 May.")
_UNASKED = ["Name a colour.", "Zzz.", "Spell out the word giraffe."]
_SMALL_TALK = [{"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."}]
# How one entry is written, what separates entries, and what surrounds them all.
_LAYOUTS = (
    ("{label} {value}", ", ", "{}."),
    ("{label}: {value}", "; ", "{}."),
    ("{label} = {value}", "\n", "{}"),
    ("{label}={value}", ", ", "({})"),
    ("The {label} is {value}.", " ", "{}"),
    ("{label} was {value}", " and ", "At the last check, {}."),
    ("a {label} of {value}", ", ", "This case has {}."),
    ("- {label}: {value}", "\n", "Details:\n{}"),
    ("| {label} | {value} |", "\n", "| Item | Value |\n|---|---|\n{}"),
    ("| {label} | {number} | {unit} |", "\n", "{}"),
    ("{label} ({unit}): {number}", "\n", "{}"),
    ('"{label}": {json}', ", ", "{{{}}}"),
)


@dataclass(frozen=True)
class Case:
    chat: Chat
    inputs: dict[str, float | str]  # exactly as the prompt gives them, in base units
    expected: str = ""  # of a fixed answer that has no phrase


def cases_for(program: Program, count: int, seed: int = 0) -> list[Case]:
    rng = random.Random(f"{program.name} {seed}")
    # In place, a program answers only its own wordings, as the whole first turn.
    if isinstance(program, InPlaceAnswer):
        return [Case(user_turn(phrase), {}) for phrase in program.scope.phrases]
    if isinstance(program, FixedAnswer) and not program.scope.phrases:
        groups = program.likeness.examples if program.likeness else [_UNASKED]
        rows = [
            (text, said) for said, some in zip(program.texts, groups, strict=True) for text in some
        ]
        chosen = rng.sample(rows, min(count, len(rows)))
        return [
            Case([*_SMALL_TALK * (n % 4 == 1), *user_turn(t)], {}, said)
            for n, (t, said) in enumerate(chosen)
        ]
    program, cases = with_phrases(program), []
    for number in range(count):
        text, inputs = _request(
            program, rng, plain=number < len(program.scope.phrases), number=number
        )
        before = [] if isinstance(program, InPlaceFormula) else _earlier_turns(program, rng, number)
        cases.append(Case([*before, *user_turn(text)], inputs))
    return cases


def with_phrases(program: Program) -> Program:
    """A program that has none gets some of its examples in their place."""
    if program.scope.phrases:
        return program
    examples = [some[0] for some in program.likeness.examples] if program.likeness else [*_UNASKED]
    is_formula = isinstance(program, Formula)
    examples += program.likeness.examples[0][1:] if program.likeness and is_formula else ()
    return replace(program, scope=Scope(tuple(without_values(x, program) for x in examples[:16])))


def edges_for(program: Formula) -> list[Case]:
    """At each threshold of the formula, and at every magnitude of its inputs."""
    cases = []
    for point in edges.edge_cases(program):
        lines, inputs = [], dict[str, float | str]()
        for item, value in zip(program.inputs, point, strict=True):
            lines.append(edges.plain_entry(program, item, value))
            inputs[item.name] = edges.as_read(item, value)
            if item.kind in NUMERALS and all("{}" in label for label in item.labels):
                inputs[item.name] = float(value) * _implied_factor(item, item.labels[0])
        lines.insert(0 if program.call else len(lines), with_phrases(program).scope.questions[0])
        cases.append(Case(user_turn("\n".join(lines)), inputs))
    return cases


def _earlier_turns(program: Program, rng: random.Random, number: int) -> Chat:
    if number % 4 == 1:
        return [{"role": "system", "content": rng.choice(_SYSTEMS)}]
    if number % 16 == 7:  # the same request, with other values
        return [*user_turn(_request(program, rng, False, 0)[0]), _SMALL_TALK[1]]
    return _SMALL_TALK if number % 8 == 2 else []


def near_misses(program: Program) -> list[Probe]:
    """Those that are in some program's scope after all are sorted out by `is_in_scope`."""
    if isinstance(program, Facts):
        return near_names(program)
    if not program.scope.phrases:
        return _beside_a_likeness(program)
    phrase, rng = program.scope.phrases[0], random.Random(program.name)
    request, _ = _request(program, rng, plain=True, number=0)
    words = phrase.split()
    texts = [phrase[:-1], f"re{phrase}", re.sub(r"(\w)(\W*)$", r"\1s\2", phrase)]
    if len(words) > 1:
        texts += [" ".join(words[:-1]), " ".join(words[1:]), " ".join(reversed(words))]
        texts += [
            " ".join([*words[:i], "other", *words[i + 1 :]])
            for i in sorted({0, len(words) // 2, len(words) - 1})
        ]
    if program.inputs:
        data, _ = _data(program, rng)
        texts = [f"{text}\n{data}" for text in texts[:4]] + [data, f"Tell me about {phrase}"]
    if program.scope.ignore_quoted:
        texts.append(f'Translate "{phrase}" into French.')
    texts += [f"{request}\n{phrase}" for phrase in program.scope.unless[:2]]
    contents: list[Chat | str] = [user_turn(text) for text in dict.fromkeys(texts) if text.strip()]
    contents += [
        request,
        [{"role": "system", "content": request}, *user_turn("Name a colour.")],
        [*user_turn(request), _SMALL_TALK[1], *user_turn("Name a colour.")],
        [_SMALL_TALK[0], {"role": "assistant", "content": request}, *user_turn("Go on.")],
    ]
    return [Probe(f"near-{program.name}-{n}", "near miss", c) for n, c in enumerate(contents, 1)]


def _beside_a_likeness(program: Program) -> list[Probe]:
    """An example anywhere but in the user's current turn."""
    example = with_phrases(program).scope.phrases[0]
    contents: list[Chat | str] = [
        example,
        [{"role": "system", "content": example}, *user_turn(_UNASKED[0])],
        [_SMALL_TALK[0], {"role": "assistant", "content": example}, *user_turn(_UNASKED[0])],
    ]
    return [Probe(f"near-{program.name}-{n}", "near miss", c) for n, c in enumerate(contents, 1)]


def is_in_scope(programs: Sequence[Program], text: str) -> bool:
    """Whether a user's turn asks for a program, by the language's rules and from text alone."""
    for program in (program for program in programs if not isinstance(program, Facts)):
        openings = tuple(f"{phrase}\n" for phrase in program.scope.phrases)
        if isinstance(program, InPlaceProgram) and text.startswith(openings):
            return True
        quotes = OPENING_QUOTES if program.scope.ignore_quoted else ""
        is_wary = isinstance(program, Formula) and not program.guesses
        forms, *also = (_forms(program, own, is_wary) for own in program.scope.lists)
        asked = all(any(_holds(text, form, quotes) for form in own) for own in (forms, *also))
        if not asked or any(_holds(text, phrase) for phrase in program.scope.unless):
            continue
        labels = [label.removeprefix("{}") for item in program.inputs for label in item.labels]
        for item in program.inputs:
            labels += [text.replace("{}", "") for text in (*item.synonyms, *item.hints)]
        choices = [phrase for item in program.inputs for _, some in item.choices for phrase in some]
        phrases = choices + (labels if re.search("[0-9]", text) else [])
        # The language leaves open how a name that is not in a table is told from other words.
        if (
            not program.inputs
            or is_literal(program)
            or whole_inputs(program.inputs)
            or (is_wary and _has_number(text, forms))
            or any(_holds(text.replace("_", " "), p.replace("_", " ")) for p in phrases)
        ):
            return True
    return False


def _forms(program: Program, phrases: Sequence[str], is_wary: bool) -> list[str]:
    if isinstance(program, FixedAnswer) and program.overrides:
        return [form for phrase in phrases for form in alarms(phrase)]
    return [form for phrase in phrases for form in (phrase, *inflections(phrase) * is_wary)]


def _has_number(text: str, names: Sequence[str]) -> bool:
    """Other than in a program's name, such as FIB-4."""
    others = re.sub("|".join(map(re.escape, sorted(names, key=len)[::-1])), "", text, flags=re.I)
    return bool(re.search(_NUMBER, others, re.I))


def _holds(text: str, phrase: str, not_after: str = "") -> bool:
    letter, words = "a-z\u00c0-\u0dff", phrase.casefold().split()
    before = (
        letter * bool(re.match(f"[{letter}]", words[0])) + "0-9" * words[0][0].isdigit() + not_after
    )
    after = f"(?![{letter}0-9])" * bool(re.match(f"[{letter}0-9]", words[-1][-1]))
    pattern = (f"(?<![{before}])" if before else "") + r"\s+".join(map(re.escape, words)) + after
    return re.search(pattern.replace(r"\?", r"\s?\?"), text.casefold()) is not None


def _request(
    program: Program, rng: random.Random, plain: bool, number: int
) -> tuple[str, dict[str, float | str]]:
    questions = calculations.questions(program)
    phrase = questions[number % len(questions)]
    if isinstance(program, InPlaceFormula):
        numbers = {item: fixed_form.drawn(item, rng) for item in program.inputs}
        text = fixed_form.request(phrase, rng.sample(list(numbers.items()), len(numbers)))
        return text, {item.name: float(number) for item, number in numbers.items()}
    if is_literal(program):
        lines, given = _lines(program, rng)
        return "\n".join([phrase, *lines]), given
    if not plain and not program.likeness:
        phrase = rng.choice([phrase, phrase, phrase.lower(), phrase.upper()])
    question = (
        phrase
        if phrase[-1] in "?.!？。" or not phrase.isascii() or program.likeness
        else rng.choice(_FRAMES).format(phrase)
    )
    data, inputs = _data(program, rng) if program.inputs else ("", {})
    parts = [question, data] if rng.random() < 0.5 else [data, question]
    if not plain and rng.random() < 0.3 and not program.likeness:
        parts.insert(rng.randrange(3), rng.choice(_ASIDES))
    return rng.choice(["\n", "\n\n", " " if "\n" not in data else "\n"]).join(
        filter(None, parts)
    ), inputs


def is_literal(program: Program) -> bool:
    """One that calls, copies or calculates. All else in its turn may cast doubt, or be a text."""
    has_text = any(item.kind in (Kind.TEXT, Kind.EXPRESSION) for item in program.inputs)
    return isinstance(program, Formula) and bool(program.call or has_text)


def _lines(program: Program, rng: random.Random) -> tuple[list[str], dict[str, float | str]]:
    """One input to a line. An optional one that is left out has no value."""
    lines, inputs = list[str](), dict[str, float | str]()
    for item in rng.sample(program.inputs, len(program.inputs)):
        if item.default is not None and lines and rng.random() < 0.3:
            if not item.is_optional:
                inputs[item.name] = edges.as_read(item, Fraction(item.default))
        elif item.kind in NUMERALS:
            unit = edges.unit_to_state(program, item)
            text, inputs[item.name] = _entry(item, "{label}: {value}", unit, rng)
            lines.append(as_typed(text, program))
        else:
            value = Fraction(_drawn(item, rng))
            inputs[item.name] = edges.as_read(item, value)
            lines.append(edges.plain_entry(program, item, value))
    return lines, inputs


def _drawn(item: Input, rng: random.Random) -> int:
    if item.kind is Kind.TEXT:
        return drawn_text(rng)
    return rng.randrange(len(item.choices)) if item.choices else wholes.drawn(item, rng)


def _data(program: Program, rng: random.Random) -> tuple[str, dict[str, float | str]]:
    if is_literal(program):
        lines, given = _lines(program, rng)
        return "\n".join(lines), given
    entry, separator, frame = rng.choice(_LAYOUTS)
    written, inputs = list[str](), dict[str, float | str]()
    for item in rng.sample(program.inputs, len(program.inputs)):
        if (
            item.default is not None
            and item.kind is not Kind.ROW
            and written
            and rng.random() < 0.3
        ):
            inputs[item.name] = edges.as_read(item, Fraction(item.default))
        elif is_whole(item):
            value = wholes.drawn(item, rng)
            inputs[item.name] = wholes.shown(item, value)
            # In a list, "absent" may or may not reach the findings before it.
            is_plain = (
                item.kind is Kind.FLAG and isinstance(program, Formula) and not program.guesses
            )
            text = wholes.entry(item, value, None if is_plain else rng)
            written.append(text + "." * (separator == " "))
        elif item.choices:
            inputs[item.name], phrases = rng.choice(item.choices)
            written.append(rng.choice(phrases) + "." * (separator == " "))
        else:
            text, inputs[item.name] = _entry(item, entry, edges.unit_to_state(program, item), rng)
            written.append(
                as_typed(text, program) + "." * (separator == " " and not text.endswith("."))
            )
    return frame.format(separator.join(written)), inputs


def _entry(item: Input, entry: str, base_unit: str, rng: random.Random) -> tuple[str, float]:
    leading = [label for label in item.labels if not label.startswith("{}")]
    label = rng.choice(leading if leading and " was " in entry else item.labels)
    units = [unit for unit in item.units if item.kind is Kind.NUMBER or unit[1] == 1]
    unit, factor = rng.choice([(base_unit, 1.0), *units, *units])
    if label.startswith("{}"):
        unit, factor = "", _implied_factor(item, label)
    low, high = (end / factor for end in item.range)
    value = (
        math.exp(rng.uniform(math.log(low), math.log(high))) if low > 0 else rng.uniform(low, high)
    )
    decimals = min(
        MAX_DECIMALS, max(0, rng.choice([1, 2, 2, 3]) - math.floor(math.log10(abs(value) or 1)))
    )
    if item.kind is Kind.INTEGER:
        value, decimals = min(max(round(value), math.ceil(low)), math.floor(high)), 0
    while decimals < MAX_DECIMALS and not low <= round(value, decimals) <= high:
        decimals += 1
    number = f"{value:{rng.choice([',', ''])}.{decimals}f}"
    whole = (
        unit + number if unit in ("$", "€", "£") else f"{number}{' ' * (unit != '%')}{unit}".strip()
    )
    value = float(number.replace(",", "")) * factor
    if label.startswith("{}"):
        return label.replace("{}", number), value
    label = rng.choice([label, label, label[0].upper() + label[1:], label.lower()])
    as_json = f'"{whole}"' if unit or "," in number else number
    text = entry.format(label=label, value=whole, number=number, unit=unit, json=as_json)
    return text.replace(" ()", ""), value


def _implied_factor(item: Input, label: str) -> float:
    """The factor of the unit that a label such as "{} lb" spells out."""
    listed = accepted_units(item) or {}
    words = label.removeprefix("{}").replace("-", " ").split()
    return next((listed[unit_of(word)] for word in words if unit_of(word) in listed), 1.0)
