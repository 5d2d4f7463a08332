"""Parse `rules.txt`, `calls.txt` and `words.txt`. The heading of each describes its notation."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from importlib import resources
from typing import Literal, NamedTuple, TypeAlias


class Formula(NamedTuple):
    op: Literal["&", "|", "!"]
    terms: tuple[Test, ...]


Test: TypeAlias = "bool | str | Formula"  # of one word; a text names a role, a trait or a mark
Assignment = dict[str, bool]
OF_CALLS = "requests", "arguments"  # the sections of words.txt that only calls.txt uses


@dataclass(frozen=True)
class Step:
    test: Test
    skips: Test = False  # the words that may stand between the step before and this one


Sequence = tuple[Step, ...]


@dataclass(frozen=True)
class Grammar:
    """Rules of one step are written out in those that use them. All other names are marks."""

    rules: dict[str, list[Sequence]]
    tests: dict[str, Test]  # how another rule sees each

    def is_exclusive(self, name: str) -> bool:
        return bool(self.variants(name.split()[0]))

    def variants(self, stem: str) -> dict[Fraction, str]:
        """`part 1/12` is a variant of `part`."""
        names = (name for name in self.rules if name.startswith(f"{stem} "))
        return {Fraction(name.split()[1]): name for name in names}


@dataclass(frozen=True)
class WordList:
    roles: frozenset[str]
    phrases: tuple[str, ...]
    section: str
    value: Fraction | None = None
    is_characters: bool = False


def both(*terms: Test) -> Test:
    return _joined("&", terms)


def either(*terms: Test) -> Test:
    return _joined("|", terms)


def negation(test: Test) -> Test:
    return not test if isinstance(test, bool) else Formula("!", (test,))


def given(test: Test, known: Callable[[str], Test]) -> Test:
    """With each name replaced by what is known of it."""
    if isinstance(test, bool):
        return test
    if isinstance(test, str):
        return known(test)
    if test.op == "!":
        return negation(given(test.terms[0], known))
    terms = []
    for term in test.terms:
        terms.append(given(term, known))
        if terms[-1] is (test.op == "|"):
            break
    return _joined(test.op, tuple(terms))


def names_in(test: Test) -> Iterator[str]:
    if isinstance(test, str):
        yield test
    elif isinstance(test, Formula):
        for term in test.terms:
            yield from names_in(term)


def cases(test: Test, splits: Callable[[str], bool]) -> Iterator[tuple[Assignment, Test]]:
    """Cases that exclude each other, for the names that `splits` picks, with what is left."""
    name = next(filter(splits, names_in(test)), None)
    if name is None:
        yield from [({}, test)] * (test is not False)
        return
    for value in (True, False):
        rest = given(test, partial(_assumed, {name: value}))
        yield from (({name: value} | own, left) for own, left in cases(rest, splits))


@cache
def assignments(test: Test) -> list[Assignment]:
    """The cases in which it holds."""
    return [own for own, _ in cases(test, bool)]


@cache
def grammar(facts: frozenset[str] = frozenset()) -> Grammar:
    """That of a link of which these facts hold."""
    patterns = _patterns(_text("rules.txt"), {})
    _, *sections = re.split(r"(?m)^\[(.*)\]$", _text("calls.txt"))
    for needed, text in zip(sections[::2], sections[1::2], strict=True):
        if facts.issuperset(needed.split()):
            patterns |= _patterns(text, patterns)
    return _compiled(patterns)


def parse_rules(text: str) -> Grammar:
    return _compiled(_patterns(text, {}))


def _patterns(text: str, earlier: Mapping[str, list[str]]) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for line in _lines(text):
        name, adds, pattern = re.split(r" (\+?)= ", line)
        patterns.setdefault(name, [*earlier[name]] if adds else []).append(pattern)
        if (stem := name.split()[0]) != name:
            patterns.setdefault(stem, []).append(pattern)
    return patterns


def _compiled(patterns: Mapping[str, list[str]]) -> Grammar:
    @cache
    def steps_of(pattern: str) -> Sequence:
        steps = list[Step]()
        skips: Test = False
        for word in pattern.split():
            test = _parse(word.removesuffix("*"), test_of)
            if not word.endswith("*"):
                steps.append(Step(test, skips))
            skips = test if word.endswith("*") else False
        return tuple(steps)

    def test_of(name: str) -> Test:
        if any(" " in pattern for pattern in patterns[name]):
            return name
        return either(*(steps_of(pattern)[0].test for pattern in patterns[name]))

    rules = {name: [*map(steps_of, own)] for name, own in patterns.items()}
    return Grammar(rules, {name: test_of(name) for name in patterns})


@cache
def word_lists() -> list[WordList]:
    lists, section = [], ""
    for line in _lines(_text("words.txt")):
        if line[0] == "[":
            section = line.strip("[]")
            continue
        found = re.fullmatch(r"([A-Z]\w*(?: [A-Z]\w*)*)(?: ([\d/]+))?(:| =) (.*)", line)
        assert found, f"words.txt: {line}"
        roles, value, mark, rest = found.groups()
        items = rest.split(", ") if mark == ":" else rest.split()
        phrases = (
            item.encode("latin-1", "backslashreplace").decode("unicode_escape") for item in items
        )
        number = Fraction(value) if value else None
        lists.append(
            WordList(frozenset(roles.split()), tuple(phrases), section, number, mark != ":")
        )
    return lists


def phrases_with(*roles: str) -> list[str]:
    lists = (own for own in word_lists() if own.section not in OF_CALLS)
    return [text for own in lists if not own.roles.isdisjoint(roles) for text in own.phrases]


def _assumed(known: Assignment, name: str) -> Test:
    return known.get(name, name)


def _joined(op: Literal["&", "|"], terms: tuple[Test, ...]) -> Test:
    settles = op == "|"
    if any(term is settles for term in terms):
        return settles
    rest = tuple(dict.fromkeys(term for term in terms if not isinstance(term, bool)))
    return Formula(op, rest) if rest[1:] else rest[0] if rest else not settles


def _parse(text: str, test_of: Callable[[str], Test]) -> Test:
    tokens = re.findall(r"[\w<>%]+|.", text)[::-1]

    def chain(op: Literal["&", "|"], operand: Callable[[], Test]) -> Test:
        terms = [operand()]
        while tokens[-1:] == [op]:
            tokens.pop()
            terms.append(operand())
        return _joined(op, tuple(terms))

    def union() -> Test:
        return chain("|", lambda: chain("&", single))

    def single() -> Test:
        token = tokens.pop()
        if token == "!":
            return negation(single())
        if token == "(":
            inner = union()
            tokens.pop()
            return inner
        return test_of(token) if token[0].islower() else token != "NEVER" and token

    test = union()
    assert not tokens, f"rules.txt: {text}"
    return test


def _text(name: str) -> str:
    return resources.files("graftrt.grammar").joinpath(name).read_text("utf-8")


def _lines(text: str) -> list[str]:
    lines = re.sub(r"\n +", " ", text).split("\n")
    return [line for line in lines if line and not line.startswith("#")]
