"""Each opcode as slices of the host's weights. Reads and writes are vectors [width]."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from graftcore.families import Shape
from graftcore.surgery import ADD, SET
from graftrt.kernels import Floats

Edit = tuple[str, int, str, Floats]  # kind of tensor, index, set or add, values
STEP_WIDTH = 4.0  # the two gates of a pair lie this far apart


def gated_linear(
    slots: Sequence[int],
    gate: Floats,
    one: Floats,
    value: Floats,
    write: Floats,
    width: float = STEP_WIDTH,
) -> list[Edit]:
    """`value` where `gate` is well above 0, and nothing well below. A `step` has `one` for it."""
    upper = neuron(slots[0], gate + width / 2 * one, value, write / width)
    return upper + neuron(slots[1], gate - width / 2 * one, value, -write / width)


def kink(slot: int, excess: Floats, one: Floats, write: Floats, sharpness: float) -> list[Edit]:
    """`relu(excess)`, to within 0.28 / sharpness."""
    return neuron(slot, sharpness * excess, one, write / sharpness)


def switch(kind: str, head: int, flag: Floats, change: Floats) -> list[Edit]:
    """`qswitch` or `keyswitch`: a head's queries or keys move by `change` where `flag` is 1."""
    rows = enumerate(change, head * len(change))
    return [(kind, row, ADD, size * flag) for row, size in rows if size]


def vtake(shape: Shape, head: int, channel: int, value: Floats, write: Floats) -> list[Edit]:
    """One value channel carries `value` alone. The group's other heads no longer write it."""
    return vshare(shape, group_of(shape, head), channel, value, {head: write})


def vshare(
    shape: Shape, group: int, channel: int, value: Floats, writes: Mapping[int, Floats]
) -> list[Edit]:
    """A `vtake` for several heads of one group, each with a write of its own."""
    nothing = next(iter(writes.values())) * 0
    columns = [
        ("o", head * shape.head_dim + channel, SET, writes.get(head, nothing))
        for head in heads_of(shape, group)
    ]
    return [("v", group * shape.head_dim + channel, SET, value), *columns]


def vadd(
    shape: Shape, head: int, channel: int, value: Floats, write: Floats, gain: float
) -> list[Edit]:
    """`value` rides on the channel's own, `gain` times as large, and the head works on."""
    return [
        ("v", group_of(shape, head) * shape.head_dim + channel, ADD, gain * value),
        ("o", head * shape.head_dim + channel, ADD, write / gain),
    ]


def head_take(shape: Shape, head: int) -> list[Edit]:
    """The head attends evenly and writes nothing, until later opcodes give it a use."""
    return _cleared(shape, "q", head) + _cleared(shape, "o", head)


def group_kv(shape: Shape, group: int) -> list[Edit]:
    heads = [edit for head in heads_of(shape, group) for edit in head_take(shape, head)]
    return heads + _cleared(shape, "k", group) + _cleared(shape, "v", group)


def group_of(shape: Shape, head: int) -> int:
    return head // (shape.heads // shape.kv_heads)


def heads_of(shape: Shape, group: int) -> range:
    per_group = shape.heads // shape.kv_heads
    return range(group * per_group, (group + 1) * per_group)


def neuron(slot: int, gate: Floats, up: Floats, down: Floats) -> list[Edit]:
    return [("gate", slot, SET, gate), ("up", slot, SET, up), ("down", slot, SET, down)]


def _cleared(shape: Shape, kind: str, head: int) -> list[Edit]:
    indices = range(head * shape.head_dim, (head + 1) * shape.head_dim)
    return [(kind, index, SET, np.zeros(shape.width)) for index in indices]
