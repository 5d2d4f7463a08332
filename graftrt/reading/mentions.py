"""On the word after the mention of a choice or a flag, note which option it gives."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.channels import ChannelType
from graftcore.linear import ZERO, Linear, total
from graftcore.programs import Formula, Input, Kind
from graftrt.codes import Code
from graftrt.grammar.lexicon import Lexicon, Outcome, Use
from graftrt.grammar.marks import Marks
from graftrt.reading.entries import DOUBTED, UNREAD
from graftrt.wiring import TRIT, Gates, Wiring

Votes = list[tuple[Linear, Linear]]  # for each bit of an option's number: it is 0, and it is 1
_COUNT = ChannelType(0, 2)


def bits_for(item: Input) -> int:
    """Of a choice or a flag, and otherwise 0."""
    return (
        1 if item.kind is Kind.FLAG else max(len(item.choices) - 1, bool(item.choices)).bit_length()
    )


def read_mentions(
    wiring: Wiring, marks: Marks, lexicon: Lexicon, programs: Sequence[Formula]
) -> dict[Use, Votes]:
    """Two mentions that differ vote both ways on some bit, and so does one that is in doubt."""

    def sides(stem: str) -> tuple[Linear, Linear]:
        zero, one = wiring.several(f"vote {stem}", 2, _COUNT)
        return zero, one

    code = Code(filter(None, (entry.meaning.outcomes for entry in lexicon.entries)))
    votes, firsts, voters = dict[Use, Votes](), dict[object, Use](), set[Use]()
    for program in programs:
        for slot, item in ((n, item) for n, item in enumerate(program.inputs) if bits_for(item)):
            use = Use(program.name, slot)
            # Tools often have the same options, and those need counting only once.
            heard = tuple(tuple(own[1:] for own in x if own.use == use) for x in code.points)
            if (first := firsts.setdefault(heard if program.call else use, use)) == use:
                voters.add(use)
                votes[use] = [
                    sides(f"{program.name} {slot}:{bit}") for bit in range(bits_for(item))
                ]
            votes[use] = votes[first]

    def voted(use: Use, option: int) -> Linear:
        if use not in voters:
            return ZERO
        if option == DOUBTED:
            return total(votes[use][0])
        return total(
            both[option >> bit & 1] for bit, both in enumerate(votes[use]) if option != UNREAD
        )

    def judge(delay: int) -> None:
        lanes = wiring.several(f"mentioned@{delay}", code.width, TRIT)
        marks.words.write(
            lambda m: code.write(m.outcomes, lanes) if m.outcomes else ZERO, delay + 1
        )
        seen = marks.latest("to_mention", lanes, delay + 1)
        verdicts = {rule: marks(rule, delay) for rule in (*Outcome._fields[1:], "doubted")}

        def write(bank: Gates) -> None:
            for outcomes in code.points:
                for rule, verdict in verdicts.items():
                    down = total(voted(own.use, getattr(own, rule, DOUBTED)) for own in outcomes)
                    bank.when([verdict, code.matches(outcomes, seen)], down)

        marks.bank("count votes", write)

    for delay in marks.words.delays if votes else ():
        judge(delay)
    return votes
