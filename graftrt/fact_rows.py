"""Do what `FactTable.lookup` does, in front of the host, for all such tables of a link at once."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graftcore import fact_table
from graftcore.channels import ChannelType, signed
from graftcore.errors import GraftError
from graftcore.fact_table import (
    BAG,
    FIRST_STEP,
    LANES,
    LEVELS,
    MARK_LANE,
    MAX_LEAD,
    SUMMED,
    FactGate,
    FactTable,
)
from graftcore.linear import TRUE, ZERO, Linear, dot, total
from graftcore.opcodes import At, Fetch, Head, Latest, RowNeuron, Within
from graftcore.table import MAX_KEY_TOKENS, REACH, Key
from graftrt.codes import Code, Tags
from graftrt.text.lexer import window
from graftrt.text.turns import measure
from graftrt.token_window import ROW_WEIGHT, TokenWindow
from graftrt.wiring import TRIT, Wiring

_VETO = 2.0**14  # more than any score
_HIDDEN = LEVELS * (MAX_KEY_TOKENS + 1)
_STEEP = 4
Subject = tuple[str, int]


class FactRows:
    def __init__(self, wiring: Wiring, tables: Mapping[str, FactTable]) -> None:
        self._wiring, first = wiring, next(iter(tables.values()))
        self._reading, self._stops = first.reading, first.stops
        self._require_alike(tables)
        self._subjects = {
            key: (name, s) for name, t in tables.items() for key, s in t.subjects.items()
        }
        gates = {(name, s): own for name, t in tables.items() for s, own in enumerate(t.gates)}
        self._gates = {subject: [g for g in own if g.answer] for subject, own in gates.items()}
        self._decoys: dict[FactGate, list[Subject]] = {}  # with the subjects that have each
        for owner, own in gates.items():
            for decoy in dict.fromkeys(gate for gate in own if not gate.answer):
                self._decoys.setdefault(decoy, []).append(owner)
        keys = tuple(keys for table in tables.values() for keys in table.keys)
        self._joint = FactTable(first.layer, keys, (), first.rows, first.stops, first.reading)
        self._facts = [(s, n) for s, own in self._gates.items() for n in range(len(own))]
        self._tags, self._code = Tags(self._gates, ROW_WEIGHT), Code(self._facts)
        self._is_stop, self._is_header, self._is_named, self._starts = wiring.several(
            "fact event", 4
        )
        self._words = wiring.several("word lane", LANES, signed(_HIDDEN))
        for lane, column in zip(self._words, self._reading.vectors.T, strict=True):
            wiring.table(lane.channels[0], column[self._reading.words])
        is_start, is_inside, after_break = self._find_starts()
        said = [token for own in self._gates.values() for gate in own for token in gate.answer]
        patterns = [*self._subjects, *self._stops, *self._reading.headers]
        self._window = TokenWindow(
            wiring,
            "fact token",
            patterns,
            len(self._reading.kinds),
            said,
            is_inside,
            fact_table.MATCHED,
        )
        has_trail, *trail = self._find_names(is_start)
        in_chat = self._find_chat()
        bank = wiring.gates("bound the words")
        is_first, is_idle, self._in_chat = wiring.several("fact state", 3)
        subject = wiring.like("asked subject", trail)
        bank.when([in_chat], self._in_chat)
        bank.when([], is_first + is_idle)
        for unbroken in ([1 - after_break], [after_break, has_trail]):
            bank.when([1 - is_start - self._is_stop, *unbroken], -is_first)
        for mode in ([self._is_header], [1 - in_chat - self._table("waits", fact_table.WAITS)]):
            bank.when([has_trail, 1 - self._is_named, *mode], -is_idle)
        bank.copy([], trail, subject)
        leaders = self._leaders(*self._leads(*self._sum_words(is_first), subject, is_idle))
        due, kinds = self._follow(self._pick(leaders, subject))
        self.speaks = total(kinds)
        self._fire(tables, due, kinds)

    def _require_alike(self, tables: Mapping[str, FactTable]) -> None:
        for name, table in tables.items():
            if table.stops != self._stops or not table.reading.is_like(self._reading):
                message = f"`{name}` and `{next(iter(tables))}` read words in different ways"
                raise GraftError(message, fix="fit both with one release of graft")
            weights = np.array(list({gate.weights for _, gate, _ in table.facts}))
            if fact_table.evidence(self._reading.vectors, weights).max() > fact_table.MAX_EVIDENCE:
                raise GraftError(f"a gate of `{name}` could overflow", fix="fit it again")

    def _table(self, name: str, bit: int) -> Linear:
        self._wiring.table(name, (self._reading.kinds & bit > 0).astype(np.float32))
        return self._wiring.channel(name)

    def _find_starts(self) -> list[Linear]:
        """Whether a token is the text's first, is inside a word, and comes after a sentence."""
        wiring, tokens = self._wiring, np.arange(len(self._reading.kinds))
        self._glued, bits = (
            self._table("glues", fact_table.GLUED),
            wiring.several("hash", fact_table.HASH_BITS),
        )
        for place, bit in enumerate(bits):
            wiring.table(bit.channels[0], (tokens >> place & 1).astype(np.float32))
        own = [
            self._table(f"token kind {bit}", bit)
            for bit in (fact_table.OPEN, fact_table.BREAK, fact_table.SHORT)
        ]
        seen = [wiring.like(f"token kind@{back}", [*own, *bits]) for back in (1, 2)]
        heads = [Head(tuple(lanes), ((TRUE, back),)) for back, lanes in enumerate(seen, 1)]
        wiring.ops.append(
            Fetch("two back", At(MAX_KEY_TOKENS + 1), ((TRUE, 0),), (*own, *bits), heads)
        )
        unlike, bank = (
            wiring.channel("unlike", ChannelType(0, 2 * len(bits))),
            wiring.gates("compare tokens"),
        )
        for lanes in seen:
            for bit, other in zip(bits, lanes[len(own) :], strict=True):
                bank.when([bit, 1 - other], unlike)
                bank.when([1 - bit, other], unlike)
        joins, after_break, is_start, is_inside = wiring.several("token is", 4)
        bank.when([self._glued, seen[0][0]], joins)
        bank.when([seen[0][1], 1 - seen[1][2]], after_break)
        bank = wiring.gates("find the start")
        bank.when([1 - unlike], is_start)
        bank.when([joins], is_inside)
        bank.when([joins, 1 - unlike], -is_inside)
        return [is_start, is_inside, after_break]

    def _find_names(self, is_start: Linear) -> list[Linear]:
        """Whether a token is on a subject's trail, and that subject's tags."""
        wiring, seen, subjects = self._wiring, self._window, self._subjects
        ended, bank = wiring.several("name ends", self._tags.width), wiring.gates("fact names")
        for key, subject in subjects.items():
            # A shorter name that this one ends in fires too, so that one's write is taken back.
            shorter = next((key[i:] for i in range(1, len(key)) if key[i:] in subjects), None)
            for name, sign in ((key, 1), *[(shorter, -1)] * bool(shorter)):
                assert name
                write = self._is_named + self._tags.write(subjects[name], ended)
                write -= dot(self._words, self._joint.hidden(name).tolist())
                apart = 1 - seen.flag(len(name) - 1)
                bank.when([*seen.holds(key, 0), apart], sign * write, owners=subject[:1])
        for keys, flag in ((self._stops, self._is_stop), (self._reading.headers, self._is_header)):
            for key in keys:
                bank.when(seen.holds(key, 0), flag)
        seen.silence_if_unfit(bank)
        before = wiring.look("name before", At(1), TRUE, [self._is_named, *ended], shift=1)
        start, bank = wiring.like("fact trail start", before), wiring.gates("start trails")
        # At a text's first token, what comes before is that token again.
        begins = [1 - self._glued, 1 - self._is_stop, 1 - is_start]
        bank.copy(begins, before, start)
        bank.when([*begins, before[0]], self._starts)
        bank.when([self._is_stop], self._starts)
        return wiring.look("fact trail", Latest(REACH), self._starts, start)

    def _find_chat(self) -> Linear:
        key, reach = self._is_stop + self._is_header, fact_table.CHAT_REACH
        return self._wiring.look("in a chat", Within(reach), key, [key], shift=reach)[0]

    def _sum_words(self, is_first: Linear) -> tuple[list[Linear], Linear]:
        """A head that would pass the first token reads its own, and those copies are taken back."""
        wiring, words = self._wiring, self._words[:SUMMED]
        counter = measure(wiring, "words since", is_first, BAG - 1, 1)
        at, bank = wiring.several("first word at", BAG - 1), wiring.gates("place the first word")
        for distance, flag in enumerate(at):
            bank.when(counter.equals(distance), flag)
        sums = wiring.several("word sum", SUMMED, signed(BAG * _HIDDEN, is_whole=False))
        heads = [
            Head(tuple(sums), ((total(at[:back]), 0), (1 - total(at[:back]), back)))
            for back in range(1, BAG)
        ]
        wiring.ops.append(Fetch("word sum", At(BAG), ((TRUE, 0),), tuple(words), heads))
        bank, copies = self._wiring.analog("count own word once"), dot(at, range(BAG - 1, 0, -1))
        for word, target in zip(words, sums, strict=True):
            bank.kink(copies, -target, word)
            bank.kink(TRUE, target, word)
        is_question, bank = (
            wiring.channel("is a question"),
            self._wiring.analog("notice a question"),
        )
        marks = sums[MARK_LANE] + self._is_header
        for start, rise in ((0.25, 2), (0.75, -2)):
            wiring.promised[marks - start] = BAG + MAX_KEY_TOKENS + 2
            bank.kink(marks - start, rise * is_question)
        return [*sums, *self._words[SUMMED:]], is_question

    def _leads(
        self, sums: list[Linear], is_question: Linear, subject: list[Linear], is_idle: Linear
    ) -> tuple[list[Linear], list[Linear]]:
        """Of facts, and of decoys. Scores are whole, so a blunt corner keeps their order."""
        lacks = self._lacking_decoys(subject)
        wiring, bank = self._wiring, self._wiring.analog("score facts")
        most = ChannelType(0, MAX_LEAD * 1.25, is_whole=False)
        leads = wiring.several("fact lead", max(map(len, self._gates.values())), most)
        decoys = wiring.several("decoy lead", len(self._decoys), most)
        wiring.graded.update(form.channels[0] for form in (*sums, is_question))

        def score(gate: FactGate, is_off: Linear, lead: Linear, owners: tuple[str, ...]) -> None:
            low, high = gate.thresholds
            excess = dot(sums, gate.weights) - low - (high - low) * is_question - _VETO * is_off
            for start, side in ((0, 1), (MAX_LEAD, -1)):
                wiring.promised[excess - start] = 4 * _VETO - 256
                bank.kink(excess - start, side * lead, owners=owners)

        for own, gates in self._gates.items():
            is_off = total(subject) - self._tags.write(own, subject) + is_idle
            for gate, lead in zip(gates, leads, strict=False):
                score(gate, is_off, lead, own[:1])
        for decoy, lack, lead in zip(self._decoys, lacks, decoys, strict=True):
            score(decoy, lack + is_idle, lead, ())
        return leads, decoys

    def _lacking_decoys(self, subject: list[Linear]) -> list[Linear]:
        """For each decoy, whether the subject that is asked about does without it."""
        flags: dict[frozenset[Subject], Linear] = {}
        for owners in map(frozenset, self._decoys.values()):
            if len(owners) < len(self._gates) and owners not in flags:
                flags[owners] = self._wiring.channel(f"lacks decoy {len(flags)}")
        bank = self._wiring.gates("drop decoys") if flags else None
        for own in self._gates:
            if bank and (lacked := [flag for owners, flag in flags.items() if own not in owners]):
                bank.when(self._bits(own, subject), total(lacked), owners=own[:1])
        return [flags.get(frozenset(owners), ZERO) for owners in self._decoys.values()]

    def _bits(self, own: Subject, subject: list[Linear]) -> list[Linear]:
        return [tag for tag, bit in zip(subject, self._tags.bits[own], strict=True) if bit]

    def _leaders(self, leads: list[Linear], decoys: list[Linear]) -> list[Linear]:
        """The least shortfall is 1. No more is written, so that the sum of all fits float16."""
        wiring, bank = self._wiring, self._wiring.analog("compare facts")
        span = (len(leads) / 2 + len(decoys) * 0.375) * (_STEEP * MAX_LEAD + 64)
        shortfalls = wiring.several("fact shortfall", len(leads), ChannelType(0, span, False))
        for own, (lead, shortfall) in enumerate(zip(leads, shortfalls, strict=True)):
            bank.kink(1 - _STEEP * lead, shortfall)
            for place, rival in enumerate(leads):
                if place != own:
                    bank.kink(_STEEP * (rival - lead) + (2 if place < own else -2), shortfall * 0.5)
            for decoy in decoys:
                bank.kink(_STEEP * (decoy - lead) - 1, shortfall * 0.375)
        rough, bank = (
            wiring.several("leads roughly", len(leads), ChannelType(0, 1, False)),
            self._wiring.analog("find the leader"),
        )
        wiring.graded.update(form.channels[0] for form in shortfalls)
        for shortfall, flag in zip(shortfalls, rough, strict=True):
            bank.kink(1 - shortfall, flag)
        leaders, bank = (
            wiring.several("fact leader", len(leads)),
            self._wiring.analog("settle the leader"),
        )
        for source, flag in zip(rough, leaders, strict=True):
            bank.step(source, flag)
        return leaders

    def _pick(self, leaders: list[Linear], subject: list[Linear]) -> list[Linear]:
        wiring = self._wiring
        self._is_picked, bank = wiring.channel("picked"), wiring.gates("pick a fact")
        picked = wiring.several("pick", self._code.width, TRIT)
        for own, sibling in self._facts:
            write = self._is_picked + self._code.write((own, sibling), picked)
            bank.when([leaders[sibling], *self._bits(own, subject)], write, owners=own[:1])
        return picked

    def _follow(self, picked: list[Linear]) -> tuple[list[Linear], list[Linear]]:
        """The code of the fact whose row is due, and a flag for each of a fact's rows."""
        wiring, gates = self._wiring, [self._gates[own][n] for own, n in self._facts]
        longest = max(len(gate.answer) for gate in gates)
        picks = window(wiring, "pick window", picked, longest)
        steps, done = (
            wiring.several("answer step", longest),
            wiring.channel("answer done", ChannelType(0, longest)),
        )
        bank = wiring.gates("follow answers")
        for fact, gate in zip(self._facts, gates, strict=True):
            for step, flag in enumerate(steps[: len(gate.answer)], 1):
                found = [self._code.matches(fact, picks[step]), *self._said(gate, step)]
                if step == len(gate.answer):
                    bank.when([*found, 1 - self._starts], done, owners=fact[0][:1])
                    found.append(self._in_chat)
                bank.when(found, flag, owners=fact[0][:1])
        ends, (key, is_done) = wiring.gates("end answers"), wiring.several("answer ends", 2)
        ends.any(done, key + is_done)
        ends.when([self._starts], key)
        (was_done,) = wiring.look("answered", Latest(REACH), key, [is_done])
        due, bank = wiring.like("fact due", picked), wiring.gates("choose a row")
        kinds = wiring.several("row due", FIRST_STEP + longest)
        for step, flag in enumerate(steps, 1):
            is_last = [flag, 1 - total(steps[step:])]
            bank.copy(is_last, picks[step], due)
            bank.when(is_last, kinds[FIRST_STEP + step - 1])
        is_first = [self._is_picked, 1 - total(steps) - was_done]
        bank.copy(is_first, picked, due)
        bank.when([*is_first, self._is_header], kinds[fact_table.IN_CHAT])
        bank.when([*is_first, 1 - self._is_header], kinds[fact_table.IN_TEXT])
        return due, kinds

    def _said(self, gate: FactGate, step: int) -> list[Linear]:
        latest: Key = gate.answer[max(step - fact_table.MATCHED, 0) : step]
        return self._window.holds(latest, 0)

    def _fire(
        self, tables: Mapping[str, FactTable], due: list[Linear], kinds: list[Linear]
    ) -> None:
        wiring, tags = self._wiring, Tags(self._facts, ROW_WEIGHT)
        bits, carried = wiring.several("row fact", tags.width), wiring.like("row step", kinds)
        bank, has_row = wiring.gates("carry the row"), wiring.channel("has a fact's row")
        bank.copy([], kinds, carried)
        bank.when([total(kinds)], has_row)
        rows = {name: iter(table.rows) for name, table in tables.items()}
        for fact in self._facts:
            (name, _), own = fact[0], tags.write(fact, bits)
            bank.when([self._code.matches(fact, due)], own, owners=(name,))
            for kind in carried[: self._gates[fact[0]][fact[1]].rows]:
                # It has no constant, so a token with no row carries nothing into the host.
                gate = 2 * (own + kind) - (2 * tags.weight + 1) * has_row
                wiring.rows.append(
                    RowNeuron(tables[name].layer, gate, next(rows[name]), name, has_row)
                )
