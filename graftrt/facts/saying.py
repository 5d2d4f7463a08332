"""Do what `FactTable.lookup` does, in front of the host, for all such tables of a link at once."""

from __future__ import annotations

from collections.abc import Mapping

from graftcore.channels import ChannelType
from graftcore.errors import GraftError
from graftcore.fact_graph import ALONE
from graftcore.fact_table import FIRST_STEP, IN_CHAT, IN_TEXT, LINE, MATCHED, OPENING, FactTable
from graftcore.linear import TRUE, Linear, total
from graftcore.opcodes import At, Latest, RowNeuron
from graftcore.table import REACH
from graftrt.codes import Tags
from graftrt.facts.picks import Picks
from graftrt.facts.scanning import Places
from graftrt.facts.talking import Talk
from graftrt.facts.token_window import ROW_WEIGHT
from graftrt.facts.weighing import Weighing
from graftrt.text.lexer import window
from graftrt.wiring import Wiring


class FactRows:
    """`speaks` is on where a row is due."""

    def __init__(self, wiring: Wiring, tables: Mapping[str, FactTable]) -> None:
        (first_name, first), *_ = tables.items()
        for name, own in tables.items():
            if (own.stops, own.replies) != (first.stops, first.replies) or not own.reading.is_like(
                first.reading
            ):
                message = f"`{name}` and `{first_name}` read words in different ways"
                raise GraftError(message, fix="fit both with one release of graft")
        self._wiring = wiring
        self._table = table = FactTable.joined([*tables.values()])
        self._places, self._picks = Places(wiring, table), Picks(wiring, len(table.sayings))
        (Talk if table.reading.is_closed else Weighing)(wiring, table, self._places, self._picks)
        picked = [*self._picks.now, self._picks.has_more]
        due, kinds = self._follow(self._after_thoughts(picked) if table.delay else picked)
        self.speaks = total(kinds)
        self._fire(tables, due, kinds)

    def _after_thoughts(self, picked: list[Linear]) -> list[Linear]:
        """A header picks the empty thinking block, and its own pick comes when that is over."""
        wiring, delay, is_header = self._wiring, self._table.delay, self._places.is_header
        *earlier, was_header = wiring.look(
            "pick before thoughts", At(delay + 1), TRUE, [*picked, is_header], shift=delay
        )
        is_due, bank = wiring.channel("thoughts are over"), wiring.gates("notice a waiting pick")
        bank.when([earlier[0], was_header], is_due)
        lanes, bank = wiring.like("pick in time", picked), wiring.gates("wait for thoughts")
        bank.copy([is_due], earlier, lanes)
        bank.copy([1 - is_due, 1 - is_header], picked, lanes)
        opening = self._picks.write(self._table.reply(OPENING), lanes[:-1])
        bank.when([1 - is_due, is_header, picked[0]], opening)
        return lanes

    def _follow(self, picked: list[Linear]) -> tuple[list[Linear], list[Linear]]:
        """The saying whose row is due, and a flag for each of a saying's rows.

        The last of `picked` says whether another saying comes after it.
        """
        wiring, table, places, picks = self._wiring, self._table, self._places, self._picks
        longest = max(len(gate.answer) for _, gate, _ in table.sayings)
        earlier = window(wiring, "pick window", picked, longest)
        tokens = places.window.again(MATCHED - 1)
        steps, goes_on = wiring.several("answer step", longest), wiring.channel("answer goes on")
        done, bank = (
            wiring.channel("answer done", ChannelType(0, longest)),
            wiring.gates("follow answers"),
        )
        for number, (_, gate, _) in enumerate(table.sayings):
            for step, flag in enumerate(steps[: len(gate.answer)], 1):
                said = tokens.holds(gate.answer[max(step - MATCHED, 0) : step], 0)
                found = [picks.matches(number, earlier[step]), *said]
                if step == len(gate.answer):
                    bank.when([*found, 1 - places.starts], done)
                    bank.when([*found, earlier[step][-1]], goes_on * bool(table.replies))
                    found.append(places.in_chat)
                bank.when(found, flag)
        ends, (key, is_done) = wiring.gates("end answers"), wiring.several("answer ends", 2)
        ends.any(done, key + is_done)
        ends.when([places.starts], key)
        (was_done,) = wiring.look("answered", Latest(REACH), key, [is_done])
        due, bank = picks.lanes("fact due"), wiring.gates("choose a row")
        kinds = wiring.several("row due", FIRST_STEP + longest)
        for step, flag in enumerate(steps, 1):
            is_last = [flag, 1 - total(steps[step:]) - goes_on]
            bank.copy(is_last, earlier[step][:-1], due)
            bank.when(is_last, kinds[FIRST_STEP + step - 1])
        if table.replies:
            bank.when([goes_on], picks.write(table.reply(LINE), due) + kinds[IN_CHAT])
        for kind, mode in ((IN_CHAT, places.in_chat), (IN_TEXT, 1 - places.in_chat - was_done)):
            is_first = [picked[0], 1 - total(steps), mode]
            bank.copy(is_first, picked[:-1], due)
            bank.when(is_first, kinds[kind])
        return due, kinds

    def _fire(
        self, tables: Mapping[str, FactTable], due: list[Linear], kinds: list[Linear]
    ) -> None:
        wiring, sayings = self._wiring, self._table.sayings
        owners = [name for name, table in tables.items() for _ in table.keys]
        tags = Tags(range(len(sayings)), ROW_WEIGHT)
        bits, carried = wiring.several("row fact", tags.width), wiring.like("row step", kinds)
        bank, has_row = wiring.gates("carry the row"), wiring.channel("has a fact's row")
        bank.copy([], kinds, carried)
        bank.when([total(kinds)], has_row)
        for number, (subject, gate, first) in enumerate(sayings):
            name, own = owners[0 if subject == ALONE else subject], tags.write(number, bits)
            bank.when([self._picks.matches(number, due)], own, owners=(name,))
            for kind, row in zip(
                carried, self._table.rows[first : first + gate.rows], strict=False
            ):
                # It has no constant, so a token with no row carries nothing into the host.
                is_due = 2 * (own + kind) - (2 * tags.weight + 1) * has_row
                wiring.rows.append(RowNeuron(tables[name].layer, is_due, row, name, has_row))
