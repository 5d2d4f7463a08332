"""Notice when a quantity is given unclearly."""

from __future__ import annotations

from collections.abc import Sequence

from graftcore.channels import ChannelType
from graftcore.linear import TRUE, Linear
from graftcore.opcodes import At, Latest
from graftrt.reading.readings import Readings
from graftrt.text.turns import Turns

Lanes = Sequence[Linear]
_NEARBY = Latest(32)


def number_conflicts(turns: Turns, readings: Readings) -> list[Linear]:
    """A number with no name may be meant to replace its neighbour."""
    reading = readings.reading
    found, key = reading.name.flag, readings.settled + turns.user
    neighbour = turns.wiring.look("neighbour", _NEARBY, key, [found, *reading.tags])
    parts = [[found, *reading.number], reading.unit.all]
    return conflicts(
        turns, "reading", reading.tags, parts, reading.doubt, readings.revises, neighbour
    )


def conflicts(
    turns: Turns,
    stem: str,
    tags: Lanes,
    parts: Sequence[Lanes],
    doubt: Linear,
    spoils: Linear,
    spoiled: Lanes = (),
) -> list[Linear]:
    """A flag, and then a reading's tags, wherever that reading cannot be trusted.

    Each is compared with any one before it. The first that differs sees only others. Each of
    `parts` starts with the flag that it is there, and the first part always is. Where `spoils`
    is on, there is no reading, and the one in `spoiled`, or else on the token before, is suspect.
    """
    wiring, found = turns.wiring, parts[0][0]
    # Keys are moved one token on, so that a reading does not find itself.
    sources = [*tags, *(lane for part in parts for lane in part)]
    shifted = wiring.look(f"shifted {stem}", At(1), TRUE, sources, shift=1)
    moved = dict(zip(sources, wiring.like(f"moved {stem}", sources), strict=True))
    bank = wiring.gates(f"move {stem}")
    for source, target in zip(shifted, moved.values(), strict=True):
        bank.restore(source, target)
    old_tags = [moved[tag] for tag in tags]
    earlier = [wiring.like(f"earlier {stem} {n}", part) for n, part in enumerate(parts)]
    for n, (part, targets) in enumerate(zip(parts, earlier, strict=True)):
        old = [moved[lane] for lane in part]
        turns.recall(f"earlier {stem} {n}", old[0], old_tags, old, [(tags, targets)])
    suspect = wiring.several(f"suspect {stem}", len(tags) + 1)
    difference = wiring.channel(f"{stem} difference", ChannelType(0, 256, is_whole=False))
    bank = wiring.gates(f"compare {stem}")
    bank.analog = True
    for old, new in zip(earlier, parts, strict=True):
        absent = 12 * (2 - old[0] - new[0])
        for before, now in zip(old[1:], new[1:], strict=True):
            bank.kink(before - now - 0.5 - absent, difference)
            bank.kink(now - before - 0.5 - absent, difference)
    bank.kink(doubt, difference)
    bank.copy([spoils], spoiled or [moved[found], *old_tags], suspect)

    conflict, bank = wiring.like(f"{stem} conflict", suspect), wiring.gates(f"flag {stem}")
    bank.analog = True
    bank.copy([suspect[0]], suspect, conflict)
    for source, target in zip([found, *tags], conflict, strict=True):
        bank.when([source], target)
        bank.when([source, 1 - 2 * difference], -target)
    return conflict
