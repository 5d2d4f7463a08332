"""Draw one head to marked tokens from any distance, through one dimension of its keys.

The dimension lies in a rotary plane that hardly turns, and the head's query is constant in it.
So neither the text nor the distance should much change which of two marks wins.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.special import softmax

from graftc.inplace import fits
from graftc.inplace.circuit import sinks
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.channels import PARTITIONS
from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.circuit.requests import Role
from graftc.inplace.lowering import Unfit
from graftc.inplace.opcodes import group_of, heads_of
from graftrt.kernels import Floats

_SLOWEST_PLANES = 4
_LEAD = 6.0  # nats, over the best of the host's own keys
_QUERY, _SPARED = 12.0, -0.2  # the drawn head's, and the share of it that its group's others have
_NORMED_QUERY = 2.0  # times the length of the head's own
_USUAL_DISTANCE = 500
_HEAD_LOST = 0.15  # of a head's worth: its keys have strays, and later turns do without it


@dataclass(frozen=True)
class Lure:
    head: int
    dimensions: list[int]  # of its group's keys, the cheapest first
    sink: Floats  # a state that repels the other groups, and gives this one nothing to fetch


def choose_lure(forward: ForwardPass, reserved: Floats, layer: int) -> Lure:
    """It depends only on text that all programs share, and so is the same for all."""
    shape, worth = forward.host.shape, forward.sensitivity.heads[layer]
    slow, groups = _slow(shape.head_dim), sinks.groups_of_heads(forward)
    lost, turned = _score_variances(forward, layer)
    costs = np.array([worth[groups == group] @ lost[groups == group] for group in groups])
    costs += worth[:, None] * turned
    head = int(np.argmin(np.sort(costs)[:, :PARTITIONS].sum(axis=1) + _HEAD_LOST * worth))
    keys, values = (sinks.weights(forward, layer, kind)[groups[head]] for kind in "kv")
    others = -sinks.pulls(forward, layer)[groups != groups[head]]
    sink = sinks.least(sinks.without(others, np.array([*reserved, *values, *keys[slow]])))
    return Lure(head, [slow[n] for n in np.argsort(costs[head], kind="stable")], sink)


def draw(builder: Builder, lure: Lure, marks: dict[str, fits.Mask]) -> None:
    """Give the tokens of each channel a key that draws the head, and the next more strongly."""
    forward, shape, states = builder.forward, builder.shape, builder.view.states
    group, size = group_of(shape, lure.head), shape.head_dim
    free = [n for n in lure.dimensions if builder.is_free("k", group * size + n)]
    if not free:
        raise Unfit("other programs have taken the keys that it needs")
    usual = (forward.general | ~forward.off) & ~forward.first
    usual &= ~forward.having(Role.ANCHOR, Role.STOP)
    rival = sinks.best_scores(forward, forward.layer, usual, slice(lure.head, lure.head + 1)).max()
    reads, own = [], np.zeros((size, shape.width))
    for name, tokens in marks.items():
        read = builder.reads.share(name)
        reads.append(read / np.mean(states[tokens] @ read))
        usual_key = forward.projected(forward.layer, "k", tokens).mean(axis=0)[group]
        own += np.outer(usual_key, reads[-1])
    keys, pull = np.array(reads) * (max(rival, 0) + _LEAD) * sqrt(size) / _QUERY, _QUERY
    own[lure.dimensions] = 0  # they do not turn, and another program may take one
    if shape.family.qk_norm:  # only a key's direction counts, so a weaker mark's points aside
        own[lure.dimensions[PARTITIONS]] = -keys[:-1].sum(axis=0)
        pull = _NORMED_QUERY * sqrt(size) * sinks.usual_size(forward, forward.layer, "q")[lure.head]
    builder.switch("k", group, -own)
    builder.take("k", group * size + free[0], np.arange(1, len(keys) + 1) @ keys)
    query = pull * fits.constant_read(states[usual], ~forward.off[usual])
    for head in heads_of(shape, group):
        builder.take("q", head * size + free[0], query * (1 if head == lure.head else _SPARED))


def _slow(head_dim: int) -> list[int]:
    """The first dimensions of the slowest planes, and then their second ones."""
    return [end - n for end in (head_dim // 2, head_dim) for n in range(_SLOWEST_PLANES, 0, -1)]


def _score_variances(forward: ForwardPass, layer: int) -> tuple[Floats, Floats]:
    """[heads, slow dimensions]: how much a head's scores move if it loses one, and how much more
    if it has our query there, which distance turns towards the plane's other dimension."""
    shape, slow = forward.host.shape, _slow(forward.host.shape.head_dim)
    queries, keys = (forward.scored(layer, kind)[..., slow] for kind in "qk")
    keys, spreads = keys[:, sinks.groups_of_heads(forward)], np.zeros_like(queries)
    for path, scores in sinks.scores(forward, layer, forward.general):
        weights, own = softmax(scores / sqrt(shape.head_dim), axis=2), keys[path].swapaxes(0, 1)
        spreads[path] = (weights @ own**2 - (weights @ own) ** 2).swapaxes(0, 1) / shape.head_dim
    turns = np.tile(shape.frequencies, 2)[slow] * _USUAL_DISTANCE * _QUERY
    others = np.roll(spreads[forward.general].mean(axis=0), _SLOWEST_PLANES, axis=1)
    return np.mean((queries**2 * spreads)[forward.general], axis=0), others * turns**2
