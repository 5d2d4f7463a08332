"""The words that a link adds to the grammar's own: its labels, units, choices and names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from graftcore.programs import NUMERALS, Formula, Input, Kind, whole_inputs
from graftio.models.vocabulary import Vocabulary
from graftlang import english, units
from graftlang.calculations import asking_phrases
from graftlang.phrases import inflections, normal_form
from graftrt.grammar.lexicon import (
    SILENT,
    Entry,
    Lexicon,
    Meaning,
    Outcome,
    Roles,
    Sense,
    Use,
    known_words,
)
from graftrt.grammar.syntax import phrases_with, word_lists
from graftrt.reading.arguments import calculates, facts_of
from graftrt.reading.phrases import (
    AFTER,
    BEFORE,
    FIRST,
    PREFIX,
    SECOND,
    asked_name,
    is_boolean,
    patterns_of,
)
from graftrt.reading.quantities import Quantities
from graftrt.reading.request_words import familiar_role, keyword_role, words_of_requests
from graftrt.text.lexer import MAX_SHORT, suffixes
from graftrt.text.spelling import Pattern, unit_patterns

DOUBTED, UNREAD = -1, -2  # in place of an option: it is unclear, or the input is only named
_OTHER_UNIT_TOKENS = 4
_MILLION = 10**6
_DURATIONS = {
    "a quarter of an hour": 15,
    "half an hour": 30,
    "an hour": 60,
    "an hour and a half": 90,
}


def label_role(use: Use) -> str:
    return f"LABELS {use.program} {use.slot}"


def own_role(program: str) -> str:
    """Of a word that says which of the program's inputs a number is."""
    return f"NAMES {program}"


def value_role(program: str) -> str:
    """Of a word that is itself a value of one."""
    return f"GIVES {program}"


class Entries:
    def __init__(
        self, vocabulary: Vocabulary, programs: Sequence[Formula], quantities: Quantities
    ) -> None:
        self._vocabulary, self._programs, self._quantities = vocabulary, programs, quantities
        self._own: dict[Pattern, Entry] = {}
        self._units = self._spelled_units()
        self.counts = quantities.sense(self._plain(" units"), AFTER) * any(
            whole_inputs(program.inputs, Kind.ROW) for program in programs
        )
        self._add_trailing()
        trailing = dict(self._own)
        self._add_labels()
        self._add_mentions()
        self._add_wholes()
        self._add_topics()
        if "CALLS" in self.facts:
            self._add_requests()
            self._add_conversions()
            self._add_idioms()
        # "59 yo F" is a choice, and still an age.
        for pattern, entry in self._own.items():
            starts = (pattern[:end] for end in range(len(pattern) - 1, 0, -1))
            start = next((trailing[p] for p in starts if p in trailing), SILENT)
            if start.meaning.suffix and entry.roles & {"MENTION", "TOPIC"}:
                self._own[pattern] = start | entry
        self.lexicon = Lexicon(vocabulary, self._sections(), self._own, dict(self._exact_tokens()))

    @property
    def facts(self) -> Roles:
        """Roles that every word of this link has."""
        inputs = [item for program in self._programs for item in program.inputs]
        names = (name for x in inputs if x.kind is Kind.ROW for own in x.names for name in own)
        facts = {
            "WHOLES": any(item.kind in (Kind.DATE, Kind.DIGITS) for item in inputs),
            "NUMBERED_NAMES": any(name.isdigit() for name in names),
        }
        return facts_of(self._programs).union(role for role, holds in facts.items() if holds)

    def _sections(self) -> frozenset[str]:
        """Of `words.txt`. A link pays only for those that it needs."""
        kinds = {item.kind for program in self._programs for item in program.inputs}
        needed = {
            "all": True,
            "numbers": bool(self._quantities.inputs),
            "conversation": any(program.converses for program in self._programs),
            "mentions": bool(kinds & {Kind.FLAG, Kind.CHOICE}),
            "findings": Kind.FLAG in kinds,
            "dates": Kind.DATE in kinds,
            "tables": Kind.ROW in kinds,
            "requests": "CALLS" in self.facts,
            "arguments": "ONLY_CALLS" in self.facts and bool(self._quantities.inputs),
        }
        return frozenset(section for section, is_needed in needed.items() if is_needed)

    def _plain(self, text: str) -> Pattern:
        return tuple(self._vocabulary.classes[token] for token in self._vocabulary.encode(text))

    def _add(self, patterns: Iterable[Pattern], entry: Entry) -> None:
        for pattern in patterns:
            self._own[pattern] = self._own.get(pattern, SILENT) | entry

    def _spelled_units(self) -> dict[Pattern, str]:
        listed, scales = self._quantities.listed, {*phrases_with("SCALE"), "k"}
        spellings = [text for item in self._quantities.inputs.values() for text, _ in item.units]
        spellings = [text for text in spellings if text not in (units.BARE, units.UNLISTED)]
        spellings += [text.replace(" ", "") for text in spellings]  # "sqft" for "sq ft"
        for unit, row in units.KNOWN.items() if self._quantities.inputs else ():
            # One such as 109/L would hide a number, so it is known only where it is wanted.
            spellings += [t for t in row if unit in listed or not (t[0].isdigit() or t in scales)]
        spelled: dict[Pattern, str] = {}
        takes_any = any(units.accepted_units(x) is None for x in self._quantities.inputs.values())
        wanted = {*listed}.union(*(own for own in units.COMPANIONS if not own.isdisjoint(listed)))
        for text in dict.fromkeys(spellings):
            # A unit that no input takes may as well be an unknown word, which costs no neuron.
            patterns = [self._plain(text), self._plain(f" {text}")]
            longest = _OTHER_UNIT_TOKENS if takes_any else 1
            if units.unit_of(text) in wanted:
                patterns, longest = unit_patterns(self._vocabulary, text), MAX_SHORT
            for pattern in (p for p in patterns if len(p) <= longest and p[0] != " "):
                spelled.setdefault(pattern, units.unit_of(text))
        return spelled

    def _unit(self, unit: str, is_shy: bool = False) -> Entry:
        is_listed = unit in self._quantities.listed
        roles = {
            "UNIT": True,
            "SHY": is_shy,  # it is also a word or an initial
            "LISTED": is_listed,
            f"<{unit}>": unit == "cents" or (is_listed and "/" not in unit and unit in units.KNOWN),
            "CURRENCY": unit in units.CURRENCIES,
            "MEASURES": unit in units.MEASURES,
            "MEASURE": is_listed and ("/" in unit[1:] or unit in ("mmHg", "/uL", "/min")),
        }
        return Entry.of(
            " ".join(role for role, holds in roles.items() if holds), Meaning(unit=unit)
        )

    def _unit_in(self, pattern: Pattern) -> str:
        """The longest that a label spells out."""
        spans = ((a, b) for a in range(len(pattern)) for b in range(len(pattern), a, -1))
        for start, end in spans:
            part = pattern[start:end]
            is_word = (not start or part in suffixes(pattern[:end], [part])) and (
                end == len(pattern) or not pattern[end][0].isalpha()
            )
            if part in self._units and is_word and (part == pattern or not _is_shy(part)):
                return self._units[part]
        return ""

    def _named(self, roles: str, meaning: Meaning, sense: Sense) -> Entry:
        return Entry.of(roles, meaning) | Entry(frozenset(own_role(use.program) for use in sense))

    def _add_trailing(self) -> None:
        quantities = self._quantities
        for pattern, unit in self._units.items():
            self._add([pattern], self._unit(unit, _is_shy(pattern)))
        for pattern in quantities.tables[AFTER]:
            if sense := quantities.sense(pattern, AFTER):
                role = "HINT" if quantities.is_weak(pattern, AFTER) else "SUFFIX"
                self._add([pattern], self._named(role, Meaning(suffix=sense), sense))
            if sense and pattern not in self._units and (unit := self._unit_in(pattern)):
                self._add([pattern], self._unit(unit))
        for pattern in quantities.tables[PREFIX]:
            sense, is_sign = quantities.sense(pattern, PREFIX), pattern in self._units
            self._add([pattern], self._named("PREFIX", Meaning(prefix=sense), sense * is_sign))
        if self.counts:
            self._add([(" x",), ("x",), (" ×",), ("×",)], Entry.of("COUNTS"))
        if quantities.sense((), FIRST):
            self._add([("/",)], Entry.of("BARE_PAIR"))

    def _add_labels(self) -> None:
        quantities, tables = self._quantities, self._quantities.tables
        for pattern in dict.fromkeys(
            filter(None, [*tables[BEFORE], *tables[FIRST], *tables[SECOND]])
        ):
            first, second = (quantities.sense(pattern, place) for place in (FIRST, SECOND))
            label = first if first or second else quantities.sense(pattern, BEFORE)
            if not (label or second):
                self._add([pattern], Entry.of("LOOKALIKE"))
                continue
            known, unit = self._own.get(pattern, SILENT), self._unit_in(pattern)
            unit *= bool(label) and unit in quantities.units_of(label[0])  # "HR" is not hours
            if not unit and "UNIT" in known.roles:
                known = Entry(
                    known.roles - self._unit(known.meaning.unit, True).roles, known.meaning
                )
            meaning = replace(known.meaning, label=label, second=second, unit=unit)
            meaning = replace(meaning, suffix=meaning.suffix or label * (not second))
            roles = "LABEL QUANTITY" + " PAIR" * bool(first or second)
            roles += " LETTER" * ("ONLY_CALLS" in self.facts and len("".join(pattern).strip()) == 1)
            named = Entry(frozenset(map(label_role, label + second)))
            self._own[pattern] = (
                Entry(known.roles) | self._named(roles, meaning, label + second) | named
            )

    def _add_mentions(self) -> None:
        found: dict[Pattern, dict[str, tuple[Outcome, str]]] = {}
        denial = re.compile(rf"\b({'|'.join(map(re.escape, phrases_with('NO', 'NOT', 'KIN')))})\b")
        for program in self._programs:
            for slot, item in enumerate(program.inputs):
                for texts, outcome, roles in _mentions(Use(program.name, slot), item, program):
                    for text in texts:
                        said = roles + " DENYING" * bool(denial.search(normal_form(text)))
                        for pattern in patterns_of(self._vocabulary, [text]):
                            found.setdefault(pattern, {}).setdefault(program.name, (outcome, said))
        for pattern, own in found.items():
            # Each program takes the longest that it knows.
            endings = [*suffixes(pattern, found)][::-1]
            known = {name: x for p in (*endings, pattern) for name, x in found[p].items()}
            outcomes = tuple(outcome for outcome, _ in known.values())
            roles = " ".join(text for _, text in own.values())
            is_value = "OPTION" not in roles or "ONLY_CALLS" in self.facts
            gives = (o.use.program for o in outcomes if o.affirmed >= 0 and is_value)
            named = (own_role(o.use.program) for o in outcomes if "LABEL" in roles)
            entry = Entry.of(f"MENTION {roles}", Meaning(outcomes=outcomes))
            self._add([pattern], entry | Entry(frozenset([*map(value_role, gives), *named])))

    def _add_wholes(self) -> None:
        for program in self._programs:
            for slot, item in enumerate(program.inputs):
                if item.kind in (*NUMERALS, Kind.FLAG):
                    continue
                # A text of a call may follow "to" or "let", and those must keep their other roles.
                labels = [x for x in item.labels if not (program.call and _is_everyday(x))]
                texts = [*labels, *[asked_name(item)] * program.converses]
                roles = frozenset([label_role(Use(program.name, slot)), own_role(program.name)])
                self._add(patterns_of(self._vocabulary, texts), Entry.of("LABEL") | Entry(roles))
                allusions = self._spellings(_allusions(item) * item.is_optional)
                self._add(allusions, Entry(frozenset([label_role(Use(program.name, slot))])))
                names = [name for own in item.names for name in own]
                if item.kind is Kind.DATE:
                    self._add_words([*names, *(f"{n}." for n in names if len(n) < 5)], "MONTH")
                elif item.kind is Kind.ROW:
                    self._add_words(_name_words(names), "NAME")

    def _add_topics(self) -> None:
        phrases = [text for program in self._programs for text in asking_phrases(program)]
        phrases += [form for text in phrases for form in inflections(text)]
        self._add(patterns_of(self._vocabulary, phrases), Entry.of("TOPIC"))
        # The program's own words are not strange in a question to it.
        says = (part for p in self._programs if not p.call for say in p.answers for part in say)
        alike = (p.likeness for p in self._programs if p.likeness and not p.call)
        examples = (text for likeness in alike for text in likeness.examples[0])
        said = [*(part for part in says if isinstance(part, str)), *examples]
        known = known_words()
        for texts, role in ((phrases, "TOPIC_WORD"), (said, "PLAIN")):
            words = {word.lower() for text in texts for word in re.findall(r"[^\W\d_]{3,}", text)}
            self._add_words(sorted(words - known), role, gives_way=True)

    def _add_requests(self) -> None:
        """A phrase that holds a keyword, such as "back door", is one too."""
        keywords: dict[Pattern, Roles] = {}
        means = {keyword_role(program.name) for program in self._programs}
        for word, roles in words_of_requests(self._programs).items():
            self._add(patterns := self._spellings([word]), Entry(roles | {"WORD"}))
            keywords |= dict.fromkeys(patterns if "KEYWORD" in roles else (), roles & means)
        for pattern, entry in self._own.items():
            # The "dish" of one tool's "deep dish" is no keyword of another.
            own = {keyword_role(x.use.program) for x in entry.meaning.outcomes} or means
            for n in range(1, len(pattern)) if entry.roles & {"LABEL", "MENTION", "TOPIC"} else ():
                parts = (pattern[:n], pattern[n:]) if pattern[n][0] == " " else ()
                if held := own & {role for part in parts for role in keywords.get(part, ())}:
                    self._own[pattern] |= Entry(frozenset({"KEYWORD", *held}))

    def _add_conversions(self) -> None:
        """A tool's own unit of time puts nothing off till later."""
        for pattern, unit in self._units.items():
            takers = [
                (use.program, accepted[unit])
                for use, item in self._quantities.inputs.items()
                if unit in (accepted := units.accepted_units(item) or {})
            ]
            roles = [familiar_role(name) for name, _ in takers if unit in units.TIMES]
            roles += ["CONVERTS" for _, factor in takers if factor != 1]
            self._add([pattern], Entry(frozenset(roles)))

    def _add_idioms(self) -> None:
        """Each is a number, and also its name or its unit: "from rest", "half an hour"."""
        for labels, phrases in english.rows("values") if "SEVERAL" in self.facts else ():
            known = (self._own.get(pattern, SILENT) for pattern in self._spellings(labels))
            sense = next((entry.meaning.label for entry in known if entry.meaning.label), ())
            for text, _, value in (phrase.rpartition(" ") for phrase in phrases if sense):
                meaning = Meaning(suffix=sense, value=Fraction(value))
                self._add(self._spellings([text]), Entry.of("NUMBER SPELLED SUFFIX", meaning))
        # To a tool that calculates, "$20 an hour" is no time.
        takes_durations = "ONLY_CALLS" in self.facts and not any(map(calculates, self._programs))
        if takes_durations and "minutes" in self._quantities.listed:
            unit = self._own[self._plain(" minutes")]
            roles = unit.roles - {"LABEL", "QUANTITY", "SUFFIX"} | {"DEFERS"}
            for text, minutes in _DURATIONS.items():
                number = Entry.of("NUMBER SPELLED", Meaning(value=Fraction(minutes)))
                entry = Entry(roles, Meaning(unit="minutes", suffix=unit.meaning.suffix)) | number
                self._add(self._spellings([text]), entry)

    def _add_words(self, words: Iterable[str], role: str, gives_way: bool = False) -> None:
        patterns = self._spellings(case for word in words for case in (word, word.upper()))
        self._add([p for p in patterns if not (gives_way and p in self._own)], Entry.of(role))

    def _spellings(self, words: Iterable[str]) -> list[Pattern]:
        cases = (case for word in words for case in (word, word.lower(), word.capitalize()))
        texts = [lead + case for case in dict.fromkeys(cases) for lead in ("", " ")]
        vocabulary = self._vocabulary
        patterns = (
            tuple(vocabulary.classes[t] for t in tokens[vocabulary.texts[tokens[0]] == " " :])
            for tokens in vocabulary.encode_all(texts)
        )
        return [pattern for pattern in patterns if 0 < len(pattern) <= MAX_SHORT]

    def _exact_tokens(self) -> Iterator[tuple[str, Entry]]:
        quantities, listed = self._quantities, {*self._quantities.listed}
        if "ft" in listed:
            feet = self._own.get(self._plain(" ft")) or self._unit("ft")
            yield from ((mark, feet | Entry.of("FOOT QUOTE")) for mark in "'’′")
        is_large = any(item.range[1] >= _MILLION for item in quantities.inputs.values())
        if is_large and ("ONLY_CALLS" not in self.facts or listed & {*units.CURRENCIES}):
            millions = Entry.of("SCALE SHORT_SCALE", Meaning(power=6))  # "5m" may be metres
            yield from ((text, millions) for text in ("m", " m", " M") if "m" not in listed)
        if "km" in listed and "ONLY_CALLS" in self.facts:  # "a 15K run"
            thousands = Entry.of("SCALE THOUSAND SHORT_SCALE", Meaning(power=3))
            yield from ((text, thousands) for text in ("k", " k", "K"))
        if not listed.isdisjoint(units.CURRENCIES) and "°C" not in listed:
            yield "c", self._own.get(self._plain(" cents")) or self._unit("cents")
        # "59M" and "47F" give an age and a sex, where they cannot be millions or degrees.
        age = self._own.get(self._plain(" yo"), SILENT).meaning.suffix
        is_taken = {"M": is_large, "F": "°F" in listed}
        for letter in (letter for letter in "MF" if age and not is_taken[letter]):
            outcomes = self._own.get(self._plain(f" yo {letter}"), SILENT).meaning.outcomes
            roles = "HINT INITIAL PERSON" + " MENTION" * bool(outcomes)
            yield letter, Entry.of(roles, Meaning(suffix=age, outcomes=outcomes))


def _is_everyday(label: str) -> bool:
    words = english.words_of(label)
    return "*" in label or any(english.is_common(x) or english.is_verb(x) for x in words[:1])


def _allusions(item: Input) -> list[str]:
    """After one of these, a call asks for an optional input that it could not read."""
    if item.kind is Kind.DATE:
        months = [name for own in item.names for name in own if name.lower() != "may"]
        return [*months, *(x for own in word_lists() if "DAY" in own.roles for x in own.phrases)]
    name = item.spoken_name.replace("_", " ")
    return [name, english.singular(name)] if item.kind is Kind.TEXT else [*item.labels]


def _is_shy(pattern: Pattern) -> bool:
    word = "".join(pattern).strip()
    return len(pattern) == 1 and (word == units.WORDLIKE or (len(word) == 1 and word.isalpha()))


def _mentions(use: Use, item: Input, program: Formula) -> Iterator[tuple[list[str], Outcome, str]]:
    """The first that has a phrase counts."""
    if item.kind is Kind.FLAG:
        yield [*item.labels, *(f"{x}s" for x in item.labels)], Outcome(use, 1, 0, 1), "FLAG"
    options = [normal_form(option) for option, _ in item.choices]
    is_switch = len(options) == 2 and (item.default is not None or "yes" in options)
    for index, (_, texts) in enumerate(item.choices):
        synonyms = item.choice_synonyms[index] if item.choice_synonyms else ()
        outcome = Outcome(use, index, 1 - index if is_switch else DOUBTED, index)
        yield list(texts), outcome, ""
        yield list(synonyms), outcome, "PERSON" * (item.quantity == "sex")
    if is_boolean(item):
        outcome = Outcome(use, UNREAD, options.index("false"), options.index("true"))
        yield [asked_name(item)] * program.converses, outcome, "LABEL ASKED"
    if sorted(options) == ["no", "yes"]:
        outcome = Outcome(use, UNREAD, options.index("no"), options.index("yes"))
        yield list(item.labels), outcome, "LABEL"
        yield [asked_name(item)] * program.converses, outcome, "LABEL ASKED"
        return
    for index, (option, _) in enumerate(item.choices):
        yield [option], Outcome(use, index, DOUBTED, index), "OPTION"


def _name_words(names: Iterable[str]) -> Iterator[str]:
    """A name that holds a number or an everyday word is one word, so that neither is read."""
    everyday = {*phrases_with("IN", "NO", "NOT", "OF", "AND", "PAUSE")}
    for name in names:
        parts = name.lower().split()
        if parts[1:] and any(part[0].isdigit() or part in everyday for part in parts):
            yield name
        for word in re.findall(r"[^\W\d_]+", name):
            if word.lower() not in known_words():
                plural = re.sub("(?<=[^aeiou])y$", "ie", re.sub("(s|x|z|ch|sh)$", r"\1e", word))
                yield from [word, *[f"{plural}s"] * (len(word) > 2)]
