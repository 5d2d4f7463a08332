"""What the grammar means, in plain Python. The circuit must mark the same words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from graftio.models.vocabulary import Tokens
from graftrt.grammar.lexicon import NUMBER, OTHER, REST, UNREAD, Entry, Lexicon, Node, Roles
from graftrt.grammar.syntax import Grammar, Step, Test, given
from graftrt.grammar.traits import Traits
from graftrt.grammar.words import MAX_REST
from graftrt.text.lexer import WINDOW


@dataclass(frozen=True)
class Word:
    after: int  # the token after it
    entry: Entry
    traits: Roles


def words_in(tokens: Tokens, lexicon: Lexicon, traits: Traits) -> list[Word]:
    classes = [lexicon.vocabulary.classes[token] for token in tokens]

    def has(feature: str, place: int) -> bool:
        return bool(traits.features[feature][tokens[max(place, 0)]])

    def is_inside(place: int) -> bool:
        """Whether this token carries on the word of the one before."""
        is_letters = has("letter", place - 1) and has("opens word", place)
        return is_letters or (has("digit", place - 1) and has("digit", place))

    def longest(end: int) -> Node | None:
        for start in range(max(end - WINDOW, 0), end - 1):
            in_number = has("digit", start) and has("separator", start - 1)
            if tuple(classes[start:end]) in lexicon.nodes and not (is_inside(start) or in_number):
                return lexicon.nodes[tuple(classes[start:end])]
        return None

    def alone(after: int) -> Entry:
        start = next(n for n in reversed(range(after)) if not n or not is_inside(n))
        if has("digit", start):
            goes_on = has("separator", start - 1) and has("digit", start - 2)
            return REST if goes_on and after - start <= MAX_REST else NUMBER
        return lexicon.tokens[tokens[start]] if start == after - 1 else OTHER

    words = []
    for after in range(1, len(tokens)):
        is_mark = has("point", after - 1) or (
            has("separator", after - 1) and has("digit", after - 2)
        )
        last, following = longest(after), longest(after + 1)
        begins, extends = following.cuts if following else (False, False)
        entry = last and last.entry
        if last and entry and any(last.cuts):
            entry = None if extends else UNREAD if is_inside(after) and last.is_whole else entry
        elif begins or extends or is_inside(after) or (is_mark and has("digit", after)):
            entry = None
        else:
            entry = entry or alone(after)
        if entry and entry.roles:
            own = (
                name
                for name, options in traits.all.items()
                if any(all(has(f, after - n) == on for f, n, on in tests) for tests in options)
            )
            words.append(Word(after, entry, frozenset(own)))
    return words


def matcher(
    grammar: Grammar, words: Sequence[Word], supplied: Callable[[str, Word], bool]
) -> Callable[[str, int], bool]:
    """Whether a rule marks a word. `supplied` knows the names that are no role, trait or rule."""

    def passes(test: Test, place: int) -> bool:
        word = words[place]

        def known(name: str) -> bool:
            if name in grammar.rules:
                return marks(name, place)
            return name in word.entry.roles or name in word.traits or supplied(name, word)

        return given(test, known) is True

    def ends_at(steps: Sequence[Step], place: int) -> bool:
        *before, last = steps
        if not passes(last.test, place):
            return False
        earlier = (n for n in reversed(range(place)) if not passes(last.skips, n))
        return not before or ((found := next(earlier, None)) is not None and ends_at(before, found))

    @cache
    def marks(name: str, place: int) -> bool:
        return any(ends_at(steps, place) for steps in grammar.rules[name])

    return marks
