"""Take back some of what the circuit's losses and strays have done to unrelated text."""

from __future__ import annotations

import numpy as np

from graftc.inplace import opcodes
from graftc.inplace.circuit.builder import Builder

DRIFT = "drift"
_NEURONS = 8
_RIDGE = 0.3  # of the mean variance
_GATE = 20.0  # at a usual token, where a neuron is then as good as linear


def cancel_drift(builder: Builder) -> float:
    """A regression of low rank on the last layer's states, with one neuron for each rank.

    Returns the share of the final states' drift that is left on text that it has not seen.
    """
    forward, last = builder.forward, builder.shape.layers - 1
    view, slots = forward.view(2 * last + 1), builder.more_slots(_NEURONS)
    usual = forward.off & ~forward.sinks
    states, fitted = view.states[usual], forward.fitted[usual]
    gate = builder.reads.natural * _GATE / np.median(states @ builder.reads.natural)
    inputs, drifts = states * (states @ gate)[:, None] / _GATE, forward.drifts(slots)[usual]

    weights = np.sqrt(forward.weights[usual] * fitted / forward.weights[usual][fitted].sum())
    rows, wanted = inputs * weights[:, None], -drifts * weights[:, None]
    moments = rows.T @ rows
    reads = np.linalg.solve(moments + _RIDGE * np.eye(len(moments)), rows.T @ wanted)
    writes = np.linalg.eigh(reads.T @ moments @ reads)[1][:, -_NEURONS:]
    neurons = zip(slots, (reads @ writes).T / _GATE, writes.T, strict=True)
    forward.edit_last(
        DRIFT,
        [e for n, up, out in neurons for e in opcodes.neuron(n, view.row(gate), view.row(up), out)],
    )
    left = forward.drifts()[usual]
    return float(np.linalg.norm(left[~fitted]) / np.linalg.norm(drifts[~fitted]))
