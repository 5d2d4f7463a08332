"""The gates of an overlay of version 2, which weigh words. See `FactTable._weighed`."""

from __future__ import annotations

from graftcore.channels import ChannelType
from graftcore.fact_table import MARK_LANE, MAX_LEAD, FactGate, FactTable
from graftcore.linear import ZERO, Linear, dot, total
from graftrt.facts.picks import Picks
from graftrt.facts.scanning import Places
from graftrt.wiring import Wiring

_VETO = 2.0**14  # more than any score
_STEEP = 4


class Weighing:
    def __init__(self, wiring: Wiring, table: FactTable, places: Places, picks: Picks) -> None:
        self._wiring, self._places = wiring, places
        self._gates = {n: [g for g in own if g.answer] for n, own in enumerate(table.gates)}
        self._decoys: dict[FactGate, list[int]] = {}  # with the subjects that have each
        for subject, own in enumerate(table.gates):
            for decoy in dict.fromkeys(gate for gate in own if not gate.answer):
                self._decoys.setdefault(decoy, []).append(subject)
        is_question, is_idle = wiring.several("text is", 2)
        bank, marks = wiring.analog("notice a question"), places.sums[MARK_LANE] + places.is_header
        places.notice(bank, marks, is_question)
        bank.when([], is_idle)
        bank.when([places.name[0], places.is_due_in_text + places.is_due_in_chat], -is_idle)
        leaders = self._leaders(*self._leads(places.sums, is_question, places.name, is_idle))
        bank, numbers = wiring.gates("pick a fact"), iter(range(len(table.sayings)))
        for subject, facts in self._gates.items():
            for leader, _ in zip(leaders, facts, strict=False):
                write = picks.write(next(numbers), picks.now)
                bank.when([leader, *places.is_name(subject, places.name)], write)

    def _leads(
        self, sums: list[Linear], is_question: Linear, name: list[Linear], is_idle: Linear
    ) -> tuple[list[Linear], list[Linear]]:
        """Of facts, and of decoys. Scores are whole, so a blunt corner keeps their order."""
        lacks = self._lacking_decoys(name)
        wiring, bank = self._wiring, self._wiring.analog("score facts")
        most = ChannelType(0, MAX_LEAD * 1.25, is_whole=False)
        leads = wiring.several("fact lead", max(map(len, self._gates.values())), most)
        decoys = wiring.several("decoy lead", len(self._decoys), most)
        wiring.graded.update(form.channels[0] for form in (*sums, is_question))

        def score(gate: FactGate, is_off: Linear, lead: Linear) -> None:
            low, high = gate.thresholds
            excess = dot(sums, gate.weights) - low - (high - low) * is_question - _VETO * is_off
            for start, side in ((0, 1), (MAX_LEAD, -1)):
                wiring.promised[excess - start] = 4 * _VETO - 256
                bank.kink(excess - start, side * lead)

        for own, gates in self._gates.items():
            is_off = total(name[1:]) - total(self._places.is_name(own, name)) + is_idle
            for gate, lead in zip(gates, leads, strict=False):
                score(gate, is_off, lead)
        for decoy, lack, lead in zip(self._decoys, lacks, decoys, strict=True):
            score(decoy, lack + is_idle, lead)
        return leads, decoys

    def _lacking_decoys(self, name: list[Linear]) -> list[Linear]:
        """For each decoy, whether the subject that is asked about does without it."""
        flags: dict[frozenset[int], Linear] = {}
        for owners in map(frozenset, self._decoys.values()):
            if len(owners) < len(self._gates) and owners not in flags:
                flags[owners] = self._wiring.channel(f"lacks decoy {len(flags)}")
        bank = self._wiring.gates("drop decoys") if flags else None
        for own in self._gates:
            if bank and (lacked := [flag for owners, flag in flags.items() if own not in owners]):
                bank.when(self._places.is_name(own, name), total(lacked))
        return [flags.get(frozenset(owners), ZERO) for owners in self._decoys.values()]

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
