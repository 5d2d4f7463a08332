"""Steer a borrowed head at pinned tokens, while it does its own work at all others."""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

import numpy as np

from graftc.inplace import opcodes, patterns
from graftc.inplace.circuit.builder import Builder
from graftc.inplace.circuit.encoder import REACH
from graftc.inplace.circuit.requests import Role
from graftc.inplace.circuit.sinks import CONTEXT, exposures, still_planes, waves, without
from graftc.inplace.lowering import Unfit
from graftcore.opcodes import At, Latest
from graftrt.kernels import Floats, shortest

_LEAD = 11.0  # nats
_LEAST_TURN = 0.2  # radians within the context; slower planes tell no positions apart
_SAFE_LEAD = 6.0  # nats
_LABEL = REACH + 1  # tokens from a break back to its label, at most
_FAR = 4096  # tokens


def steer(
    builder: Builder,
    kind: str,
    head: int,
    read: Floats,
    wanted: Floats,
    large: Sequence[str],
    whole: bool = False,
    more: Floats | float = 0,
) -> None:
    """At pinned tokens a query or key becomes `wanted` times `read`, whatever is in `large`.

    `more` are [head_dim, width] reads to add to that.
    """
    forward, reads = builder.forward, np.array([builder.reads.share(name) for name in large])
    own = forward.projected(forward.layer, kind, forward.pinned)[:, head]
    known = np.linalg.lstsq(builder.view.states[forward.pinned] @ reads.T, own, rcond=1e-3)[0]
    # In planes that our query leaves alone, the cover still keeps others away.
    if kind == "k" and not builder.shape.family.qk_norm:
        known *= np.tile(np.hypot(*np.split(wanted, 2)) > 0, 2) | whole
    rows = np.outer(wanted, read) + more
    builder.switch(kind, head, rows / forward.gains(forward.layer, kind)[:, None] - known.T @ reads)


def still_axis(builder: Builder, group: int) -> Floats:
    """The dimension of a group's keys that turns least, pointing away from the host's own.

    Under q/k norm no key is 0 or longer than another, so ours win by their share of this.
    """
    keys = builder.forward.scored(builder.forward.layer, "k", builder.forward.general)[:, group]
    return np.asarray(np.eye(keys.shape[1])[-1] * -np.sign(keys[:, -1].mean()))


def repelling_key(builder: Builder, group: int, nats: float, ours: Floats | None = None) -> Floats:
    """A key that costs a token so much with each of the group's own heads, from however far.

    Later turns must pass over pinned tokens, whose other keys are the circuit's. The circuit's
    query does not see this one, if it has no slow planes or is given as `ours`.
    """
    forward, shape = builder.forward, builder.shape
    is_still = np.tile(np.array(shape.frequencies) * _FAR < 1, 2)
    queries = forward.scored(forward.layer, "q", forward.general & ~forward.first).mean(axis=0)
    rows = -queries[opcodes.heads_of(shape, group)] * is_still
    if ours is not None:
        rows = without(rows, ours[None] * is_still)
    key = shortest(rows, np.full(len(rows), nats * sqrt(shape.head_dim))) if rows.any() else None
    return np.zeros(shape.head_dim) if key is None else key


def without_anchor(builder: Builder, group: int, query: Floats, key: Floats) -> Floats:
    """Reads that take out the anchor's key, if at some distance it rivals a `key` within reach.

    The cover makes that key large, and a pattern's query turns past it.
    """
    forward, shape = builder.forward, builder.shape
    anchors = forward.having(Role.ANCHOR)
    own = forward.projected(forward.layer, "k", anchors).mean(axis=0)[group]
    if _lead_over(own, query, key, shape.frequencies) >= _SAFE_LEAD:
        own = 0 * own
    read = builder.reads.share("hint")  # by now, the mark that a covered token is found by
    is_used = np.tile(np.hypot(*np.split(query, 2)) > 0, 2)
    return -np.outer(own * is_used, read / np.mean(builder.view.states[anchors] @ read))


def _lead_over(rival: Floats, query: Floats, key: Floats, frequencies: Sequence[float]) -> float:
    """In nats: of a label's key before the longest number, over a rival that is further back."""
    asked, ours, other = waves(np.array([query, key, rival]))
    turned = asked * np.exp(1j * np.outer(np.arange(CONTEXT), frequencies)) / sqrt(len(query))
    near, far = (turned[1 : _LABEL + 1] @ ours.conj()).real, (turned[_LABEL:] @ other.conj()).real
    return float(near.min() - far.max())


def pattern(builder: Builder, kernel: At | Latest, shift: int = 0) -> tuple[Floats, Floats]:
    """A query and a key of equal length, so that neither switch strays more than it must."""
    shape = builder.shape
    fast = tuple(w for w in shape.frequencies if w * CONTEXT >= _LEAST_TURN)
    query = None
    if (sizes := patterns.amplitudes(kernel, fast, CONTEXT)) is not None:
        query = patterns.query_for(patterns.key_for(sizes), kernel, shift, fast, CONTEXT)
    if sizes is None or query is None:
        raise Unfit("this model's heads cannot attend by position")
    query = query * np.tile(np.sqrt(sizes), 2)
    # Only the product counts, so each plane's part is shared equally between the two.
    planes = np.hypot(*np.split(query, 2)) * _LEAD * sqrt(shape.head_dim)
    key = np.concatenate([np.sqrt(planes), 0 * planes])
    query = query * _LEAD * sqrt(shape.head_dim) / np.tile(np.sqrt(planes), 2).clip(1e-9)
    spare = shape.head_dim // 2 - len(fast)
    query, key = (np.pad(x.reshape(2, -1), ((0, 0), (0, spare))).ravel() for x in (query, key))
    return query, key


def shunning_query(builder: Builder) -> tuple[int, Floats, Floats]:
    """A head, its query that leaves all tokens up to the anchor, and a key that it also leaves."""
    forward, shape = builder.forward, builder.shape
    if shape.family.qk_norm:
        head = int(np.argmin(exposures(forward, forward.layer)))
        axis = still_axis(builder, opcodes.group_of(shape, head)) * _LEAD
        return head, axis, -axis
    before = np.zeros(len(forward.texts), bool)
    for path in forward.paths.values():
        roles = [forward.parts[token].role for token in path]
        if Role.ANCHOR in roles:
            before[path[: roles.index(Role.ANCHOR) + 1]] = True
    keys = forward.projected(forward.layer, "k", before)
    omega, best = np.array(shape.frequencies), []
    exposed = exposures(forward, forward.layer)
    for group in range(shape.kv_heads):
        own = waves(keys[:, group])
        turned = np.concatenate([own * np.exp(-1j * omega * d) for d in range(0, CONTEXT, 8)])
        is_slow = np.tile(omega * CONTEXT < 3, 2)
        rows = np.hstack([turned.real, turned.imag]) * is_slow / sqrt(shape.head_dim)
        if (query := shortest(-rows, np.full(len(rows), _LEAD))) is not None:
            head = min(opcodes.heads_of(shape, group), key=exposed.__getitem__)
            cost = query @ query * forward.sensitivity.values[forward.layer][group].sum()
            best.append((float(cost * exposed[head]), head, query))
    if not best:
        raise Unfit("no head can leave the start of the conversation")
    _, head, query = min(best, key=lambda found: found[0])
    group = opcodes.group_of(shape, head)
    # The key lies where the host's own queries and keys are smallest, so its strays do least.
    heads, still = opcodes.heads_of(shape, group), still_planes(forward)
    queries, keys = (forward.projected(forward.layer, kind, forward.general) for kind in "qk")
    own = np.concatenate([keys[:, group], *(queries[:, each] for each in heads)])[:, still]
    unused, size = np.zeros(shape.head_dim), sqrt(1.5 * _LEAD * sqrt(shape.head_dim))
    unused[still] = np.linalg.eigh(own.T @ own)[1][:, 0]
    return head, query + (size - query @ unused) * unused, -size * unused
