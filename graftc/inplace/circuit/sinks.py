"""States whose own keys draw or repel the host's heads.

The states depend only on text that all programs share, and so are the same for all.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from graftc.inplace.circuit.forward_pass import ForwardPass
from graftc.inplace.circuit.requests import Role
from graftc.inplace.fits import Mask
from graftc.inplace.lowering import Unfit
from graftc.inplace.opcodes import group_of
from graftrt.kernels import Floats, shortest

CONTEXT = 256  # tokens from the conversation's start to the end of the answer
COVER_SHARE = 0.68  # of a pinned state
_SHUNNED = 14.0  # nats below a query's best key; many tokens are pinned, and their bits add noise
_STRIDE, _ROUNDS, _ALL = 40, 8, slice(None)
_MOST_TURN = 0.3  # radians within the context, for a plane to count as still


def cover(forward: ForwardPass, reserved: Floats, first: int) -> Floats:
    """Keeps away the heads of all layers from `first`, so later turns pass over it."""
    shape, rows, leads = forward.host.shape, [], []
    for layer in range(first, shape.layers):
        queries, rivals = _queries(forward, layer), best_scores(forward, layer)
        some = slice(layer % _STRIDE, None, _STRIDE)
        keys = weights(forward, layer, "k")[groups_of_heads(forward)] / sqrt(shape.head_dim)
        rows.append(np.concatenate(-queries[some].swapaxes(0, 1) @ keys))
        leads.append((_SHUNNED - rivals[some]).T.ravel())
    length = COVER_SHARE * sqrt(shape.width)
    return _nearest(without(np.concatenate(rows), reserved), np.concatenate(leads), length)


def _nearest(rows: Floats, leads: Floats, length: float) -> Floats:
    """The direction that at this length falls least short: a ridge fit to the leads it misses."""
    short = np.ones(len(rows), bool)
    for _ in range(_ROUNDS):
        sizes, axes = np.linalg.eigh(rows[short].T @ rows[short])
        ridges = sizes[-1] * np.geomspace(1e-6, 10, 200)[:, None]
        tried = (leads[short] @ rows[short] @ axes) / (sizes + ridges)
        vector = axes @ tried[np.abs(np.linalg.norm(tried, axis=1) - length).argmin()]
        short = rows @ vector < leads
        if not short.any():
            break
    return np.asarray(vector / np.linalg.norm(vector))


def least(rows: Floats) -> Floats:
    """The direction in which the least of these reads is largest."""
    if (vector := shortest(rows, np.ones(len(rows)))) is None:
        raise Unfit("no state steers the host's heads")
    return vector / np.linalg.norm(vector)


def groups_of_heads(forward: ForwardPass) -> NDArray[np.int64]:
    shape = forward.host.shape
    return np.array([group_of(shape, head) for head in range(shape.heads)])


def still_planes(forward: ForwardPass) -> Mask:
    return np.tile(np.array(forward.host.shape.frequencies) * CONTEXT < _MOST_TURN, 2)


def _queries(forward: ForwardPass, layer: int, among: Mask | None = None) -> Floats:
    """[tokens, heads, head_dim], in the still planes. By default, of the general tokens."""
    among = forward.general & ~forward.first if among is None else among
    return np.asarray(forward.scored(layer, "q", among) * still_planes(forward))


def pulls(forward: ForwardPass, layer: int) -> Floats:
    """[heads, width]: the read of a state that gives the score of a head's usual query."""
    keys = weights(forward, layer, "k")[groups_of_heads(forward)]
    return np.asarray(np.einsum("hd,hdw->hw", _queries(forward, layer).mean(axis=0), keys))


def best_scores(
    forward: ForwardPass, layer: int, among: Mask | None = None, heads: slice = _ALL
) -> Floats:
    """[tokens, heads]: the highest score that each query gives any earlier token but a sink."""
    whole = forward.general if among is None else forward.general | ~forward.off
    among = forward.general & ~forward.first if among is None else among
    best = np.zeros((len(forward.texts), forward.host.shape.heads))[:, heads]
    for path, scored in scores(forward, layer, whole, heads):
        best[path] = scored.max(axis=2).T
    return np.asarray(best[among] / sqrt(forward.host.shape.head_dim))


def exposures(forward: ForwardPass, layer: int) -> Floats:
    """[heads]: the variance that each fetches at its busier tokens, from values of variance 1.

    A head that mostly rests on the first token strays least, and is missed least.
    """
    shape, fetched = forward.host.shape, np.zeros((len(forward.texts), forward.host.shape.heads))
    for path, scored in scores(forward, layer, forward.general):
        shares = softmax(scored / sqrt(shape.head_dim), axis=2)
        fetched[path] = np.square(shares[:, :, 1:]).sum(axis=2).T
    return np.asarray(np.sqrt(np.mean(fetched[forward.general] ** 2, axis=0)))


def scores(
    forward: ForwardPass, layer: int, among: Mask, heads: slice = _ALL
) -> Iterator[tuple[list[int], Floats]]:
    """Each text that ends among these tokens, and its unscaled [heads, queries, keys]."""
    shape, paths = forward.host.shape, [path for path in forward.paths.values() if among[path[-1]]]
    needed = np.zeros(len(among), bool)
    needed[np.concatenate(paths)] = True
    positions = np.array([len(text) for text in forward.texts])[needed]
    turns = np.exp(1j * np.outer(positions, shape.frequencies))[:, None]
    queries, keys = (waves(forward.scored(layer, kind, needed)) for kind in "qk")
    queries, keys = queries[:, heads] * turns, (keys * turns)[:, groups_of_heads(forward)[heads]]
    keys[forward.having(Role.ANCHOR, Role.STOP)[needed]] = 0
    rows = np.cumsum(needed) - 1
    for path in paths:
        own = rows[path]
        scored = (queries[own].swapaxes(0, 1) @ keys[own].conj().transpose(1, 2, 0)).real
        yield path, np.where(np.tri(len(path), dtype=bool), scored, -np.inf)


def waves(vectors: Floats) -> Floats:
    """Each rotary plane of the last axis as a complex number."""
    real, imaginary = np.split(vectors, 2, axis=-1)
    return np.asarray(real + 1j * imaginary)


def weights(forward: ForwardPass, layer: int, kind: str) -> Floats:
    """[groups, head_dim, width]: the reads that make a layer's values, or its usual keys."""
    block, shape = forward.model.model.layers[layer], forward.host.shape
    reads = getattr(block.self_attn, f"{kind}_proj").weight * block.input_layernorm.weight
    found = reads.cpu().double().numpy().reshape(shape.kv_heads, shape.head_dim, -1)
    if kind == "k" and shape.family.qk_norm:
        found *= forward.gains(layer, "k")[:, None] / usual_size(forward, layer, "k")[:, None, None]
    return np.asarray(found)


def usual_size(forward: ForwardPass, layer: int, kind: str) -> Floats:
    """[heads]: the rms of each one's queries or keys, before any norm."""
    return np.asarray(np.mean(forward.projected(layer, kind, forward.general) ** 2, (0, 2)) ** 0.5)


def without(rows: Floats, vectors: Floats) -> Floats:
    basis = np.linalg.qr(vectors.T)[0]
    return np.asarray(rows - rows @ basis @ basis.T)
