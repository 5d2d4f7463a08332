"""Decide whether each mention of a flag's label affirms it, denies it, or says nothing of it.

Words before it open a scope, as in ConText (Harkema and others, 2009). A word straight after it
may still take it back, so the verdict waits for the first token that cannot lead up to one.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, ZERO, Linear, total
from graftcore.opcodes import At, Latest
from graftcore.programs import Formula, Kind, whole_inputs
from graftio.models.vocabulary import is_letter
from graftlang.phrases import normal_form
from graftrt.reading.lanes import Seen
from graftrt.reading.phrases import patterns_of
from graftrt.text.lexer import MAX_SHORT, WINDOW, Lexer, suffixes
from graftrt.text.spelling import Pattern
from graftrt.values import words

_SCOPE = Latest(64)
_COUNT = ChannelType(0, 4)
_GAP_MARKS = frozenset(':=-–—|(*"?')
Slot = tuple[str, int]


@dataclass(frozen=True)
class Verdict:
    """Counts."""

    affirmed: Linear
    denied: Linear


class Findings:
    def __init__(self, lexer: Lexer, programs: Sequence[Formula]) -> None:
        self._lexer, wiring = lexer, lexer.wiring
        labels = {
            (program.name, slot): item.labels
            for program in programs
            for slot, item in whole_inputs(program.inputs, Kind.FLAG).items()
        }
        self._texts = {normal_form(label) for own in labels.values() for label in own}
        self._triggers = patterns_of(
            lexer.vocabulary, [text for p in programs for text in p.scope.phrases]
        )
        self._own = dict(zip(labels, wiring.several("finding", len(labels)), strict=True))
        self._here = wiring.channel("finding here")
        self._other_kind, self._ends_denial, self._ends_next, self._ends_kin = wiring.several(
            "finding count", 4, _COUNT
        )
        self._denies_all, self._denies_next, self._kin = wiring.several("scope opens", 3)
        self._denied, self._unsaid, self._closes = wiring.several("after finding", 3, _COUNT)
        self._last = lexer.feature("control", lambda text: True)  # 0 only on a control token
        self._comma = lexer.feature("pauses finding", lambda text: "," in text or ")" in text)
        self._and = lexer.feature("and", lambda text: text in (" and", " but"))
        self._mark_labels(labels)
        self._mark_scopes()
        self._mark_sequels()
        wiring.instruction = "bind"
        self.verdicts = self._decide()

    def _patterns(self, texts: Iterable[str]) -> list[Pattern]:
        vocabulary = self._lexer.vocabulary
        cases = [case for text in texts for case in (text, text.capitalize(), text.upper())]
        spelled = vocabulary.encode_all([lead + text for text in cases for lead in ("", " ")])
        return [tuple(vocabulary.classes[token] for token in tokens) for tokens in spelled]

    def _mark_labels(self, labels: dict[Slot, tuple[str, ...]]) -> None:
        lexer, owners, writes = self._lexer, dict[Pattern, list[Slot]](), dict[Pattern, Linear]()
        for slot, own in labels.items():
            for label in own:
                patterns = patterns_of(lexer.vocabulary, [label]) + self._patterns([f"{label}s"])
                # "No cough" and "family history of asthma" mean what they say.
                ends = self._ends_denial * _holds(label, words.DENIES_ALL + words.DENIES_NEXT)
                ends += self._ends_kin * _holds(label, words.KIN + words.FAMILY)
                for pattern in dict.fromkeys(p for p in patterns if len(p) <= MAX_SHORT):
                    owners.setdefault(pattern, []).append(slot)
                    writes[pattern] = self._here + ends
        for pattern in owners:  # each program takes the longest that it knows
            endings = [*suffixes(pattern, owners)][::-1]
            slots = dict(slot for ending in (*endings, pattern) for slot in owners[ending])
            writes[pattern] += total(self._own[slot] for slot in slots.items())
        lexer.recognise(dict.fromkeys(self._triggers, ZERO) | writes)
        kinds = [
            word
            for word in words.OTHER_KINDS
            if not any(
                f"{word} {a}" in b.replace("-", " ") for a in self._texts for b in self._texts
            )
        ]
        tails = {p[-1] for p in self._patterns(sorted(kinds)) if len(p[-1].strip()) > 2}
        other = lexer.flag("other kind", [kind in tails for kind in lexer.vocabulary.classes])
        for pattern in (p for p in owners if len(p) + 2 < WINDOW):
            found, size = lexer.spelled(pattern, 1, False), len(pattern)
            lexer.bank.when([*found, other(size + 1)], self._other_kind)
            lexer.bank.when([*found, lexer.token("-", size + 1), other(size + 2)], self._other_kind)

    def _mark_scopes(self) -> None:
        lexer, bank, ends = self._lexer, self._lexer.bank, self._ends_denial + self._ends_kin
        escorts = [
            f"{escort} {relative}" for escort in words.ESCORTS for relative in words.KIN[:16]
        ]
        writes: dict[Pattern, Linear] = {}
        for texts, write in (
            (words.ENDS_DENIAL, self._ends_denial),
            (words.ENDS_ALL, ends),
            (words.ENDS_KIN, self._ends_kin),
            (("and",), self._ends_next),
            (words.DENIES_NEXT, self._denies_next),
            (words.DENIES_ALL, self._denies_all),
            (words.KIN + words.FAMILY, self._kin),
            ((*words.INERT, *escorts), ZERO),
        ):
            writes |= dict.fromkeys(self._patterns(texts), write)
        # After a verb, "n't" is split in another way.
        for text in (
            text for text in (*words.DENIES_NEXT, *words.DENIES_ALL) if text.startswith("n't")
        ):
            write = self._denies_all if text in words.DENIES_ALL else self._denies_next
            writes |= dict.fromkeys(self._patterns([text[1:], text[1:].replace("'", "’")]), write)
        # In "HTN: no, diabetes: yes" it is an answer, and opens nothing.
        answers = {pattern[-1] for pattern in self._patterns(("no", "nil", "never", "denied"))}
        lexer.recognise(
            writes,
            following=lambda p: (
                lexer.word_ends(p) + [1 - self._comma(0) - self._and(0)] * (p[-1] in answers)
            ),
        )
        stop = lexer.feature("ends finding", lambda text: any(mark in text for mark in ".;?!\n"))
        colon = lexer.feature("colon", lambda text: text == ":")  # "Family history:" heads a list
        bank.when([stop(1), 1 - lexer.digit(0), 1 - colon(2)], ends)
        bank.when([1 - self._last(1)], ends)
        bank.when([self._comma(1)], self._ends_next)

    def _mark_sequels(self) -> None:
        lexer, bank = self._lexer, self._lexer.bank
        word = lexer.feature("spaced word", lambda text: text[0] == " " and is_letter(text[-1]))
        denied, unsaid = self._patterns(words.DENIED), self._patterns(words.UNSAID)
        writes = dict.fromkeys(denied, self._denied) | dict.fromkeys(unsaid, self._unsaid)
        is_for = lexer.feature("for", lambda text: text.lower() == " for")
        lexer.recognise(writes, following=lambda p: [*lexer.word_ends(p), 1 - is_for(0)])
        answers = dict.fromkeys(self._patterns(words.ANSWERS_NO), self._denied)
        lexer.recognise(
            answers, following=lambda p: [*lexer.word_ends(p), 1 - word(0) + self._and(0)]
        )
        holding = [p for p in self._triggers if _holds("".join(p), self._texts)]
        lexer.recognise(dict.fromkeys(holding, self._unsaid))
        leading = [*denied, *unsaid, *holding, *self._patterns(words.KIN)]
        inner = {kind for pattern in leading for kind in pattern[:-1]}

        def passes(text: str, kind: str) -> bool:
            is_gap = text.strip().lower() in words.GAP or _GAP_MARKS.issuperset(text.strip())
            return bool(text) and "\n" not in text and (is_gap or kind in inner)

        gap = lexer.flag("gap", list(map(passes, lexer.vocabulary.texts, lexer.vocabulary.classes)))
        bank.when([1 - gap(1)], self._closes)
        bank.when([1 - self._last(0)], self._closes)

    def _decide(self) -> dict[Slot, Verdict]:
        wiring, here, bank = (
            self._lexer.wiring,
            self._here,
            self._lexer.wiring.gates("scope events"),
        )
        scopes = {
            self._denies_all: self._ends_denial,
            self._denies_next: self._ends_denial + self._ends_next,
            self._kin: self._ends_kin,
        }
        keys, opens = wiring.several("scope key", 3), wiring.several("scope open", 3)
        for (flag, ends), key, own in zip(scopes.items(), keys, opens, strict=True):
            bank.any(flag + ends, key)
            bank.when([flag, 1 - here], own)
        bank.any(
            here + self._closes + self._denied + self._unsaid + self._kin,
            key := wiring.channel("sequel"),
        )
        denies_all, denies_next, kin = (
            Seen(wiring, f"scope {n}", scope, [own], _SCOPE)[own]
            for n, (scope, own) in enumerate(zip(keys, opens, strict=True))
        )
        (is_affirmed, is_denied), bank = (
            wiring.several("mention is", 2),
            wiring.gates("judge mentions"),
        )
        meant = [here, 1 - kin, 1 - self._other_kind]
        bank.when(meant, is_denied)
        bank.when([*meant, 1 - denies_all - denies_next], is_affirmed - is_denied)
        now = [key, is_affirmed, is_denied, *self._own.values()]
        moved = wiring.like("moved mention", now)
        shifted = wiring.look("mention before", At(1), TRUE, now, shift=1)
        wiring.gates("move mentions").copy([], shifted, moved)
        was_affirmed, was_denied, *before = Seen(wiring, "open mention", moved[0], moved[1:]).each(
            moved[1:]
        )
        verdicts, bank, is_last = (
            dict[Slot, Verdict](),
            wiring.gates("judge findings"),
            1 - self._last(0),
        )
        for (slot, flag), was in zip(self._own.items(), before, strict=True):
            verdicts[slot] = verdict = Verdict(
                *wiring.several(f"verdict {len(verdicts)}", 2, _COUNT)
            )
            taken_back = self._denied + self._unsaid + self._kin
            bank.when([key, was, was_affirmed, 1 - taken_back], verdict.affirmed)
            bank.when([key, was, was_affirmed + was_denied], verdict.denied)
            bank.when([key, was, was_affirmed, 1 - self._denied], -verdict.denied)
            # Some templates have no token after the one that ends the turn.
            bank.when([is_last, flag, is_affirmed], verdict.affirmed)
            bank.when([is_last, flag, is_denied], verdict.denied)
        return verdicts


def _holds(text: str, phrases: Iterable[str]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(p)}(?!\w)", text, re.IGNORECASE) for p in phrases)
