"""Notice when a quantity is given unclearly."""

from __future__ import annotations

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear
from graftcore.opcodes import At
from graftrt.reading.lanes import NEARBY
from graftrt.reading.reader import Reader
from graftrt.text.turns import Turns


def conflicts(turns: Turns, reader: Reader) -> tuple[Linear, list[Linear]]:
    """A flag, and the reading's tags, wherever a reading cannot be trusted.

    Each reading is compared with any one before it. The first that differs sees only others.
    """
    wiring, reading = turns.wiring, reader.reading
    found, tags = reading.name.flag, reading.tags
    # Keys are moved one token on, so that a reading does not find itself.
    sources = [found, *tags, *reading.unit.all, *reading.number]
    shifted = wiring.look("shifted", At(1), TRUE, sources, shift=1)
    moved, bank = wiring.like("moved", sources), wiring.gates("move readings")
    for source, target in zip(shifted, moved, strict=True):
        bank.restore(source, target)
    was_found, *rest = moved
    old_tags, rest = rest[: len(tags)], rest[len(tags) :]
    old_unit, old_number = rest[: len(reading.unit.all)], rest[len(reading.unit.all) :]

    comparisons = [
        ("earlier value", [was_found, *old_number], [found, *reading.number]),
        ("earlier unit", old_unit, reading.unit.all),
    ]
    earlier = {name: wiring.like(name, old) for name, old, _ in comparisons}
    for name, old, _ in comparisons:
        turns.recall(name, old[0], old_tags, old, [(tags, earlier[name])])
    key = wiring.channel("neighbour key")
    bank.any(reader.closed - reader.orphan + turns.user, key)
    neighbour = wiring.look("neighbour", NEARBY, key, [found, *tags])
    flag, *marks = suspect = wiring.several("suspect", len(tags) + 1)
    difference = wiring.channel("difference", ChannelType(0, 256, is_whole=False))
    bank = wiring.gates("compare readings")
    bank.analog = True
    for name, _, new in comparisons:
        absent = 12 * (2 - earlier[name][0] - new[0])
        for before, now in zip(earlier[name][1:], new[1:], strict=True):
            bank.kink(before - now - 0.5 - absent, difference)
            bank.kink(now - before - 0.5 - absent, difference)
    bank.kink(reading.doubt, difference)
    bank.copy([reader.orphan], neighbour, suspect)

    # The other flag is 0 here: an orphan has no name, so it is no reading.
    conflict = wiring.like("conflict", suspect)
    bank = wiring.gates("flag conflicts")
    bank.analog = True
    bank.copy([flag], [flag, *marks], conflict)
    for source, target in zip([found, *tags], conflict, strict=True):
        bank.when([source], target)
        bank.when([source, 1 - 2 * difference], -target)
    return conflict[0], conflict[1:]
