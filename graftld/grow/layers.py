"""The weights of the new layers. Every matrix is checked against the envelope as it is made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import ceil, log2, sqrt

import numpy as np
from scipy import sparse

from graftcore.errors import breach, raise_all
from graftcore.families import HEAD_NORMS, MLP_KINDS, POST_NORMS, Role
from graftcore.interpreter import Floats
from graftcore.linear import ONE, TRUE, Linear
from graftcore.opcodes import Neuron, RowNeuron
from graftld.grow.attention import Rows, pattern_for, rows_for
from graftld.grow.bytewise import PILOT, STEP, Steps, brings_only_flags
from graftld.grow.layout import VOICE_CLEARINGS, Layout
from graftld.grow.reserved import ONE_LOW
from graftld.grow.scales import NORM_GAIN, WHISPER, Scales
from graftrt import envelope
from graftrt.envelope import LARGEST, SILU_IS_RELU, SMALLEST, lane_scale, power_below
from graftrt.soundness import SWAMPING

_GATE = 128  # a gate that is 1 becomes this, if its range allows
_HEAD_BALLAST = 2.0**15  # makes a norm on queries and keys divide by a constant


class NewLayers:
    def __init__(self, layout: Layout, scales: Scales, stretch: float) -> None:
        """The engine multiplies the new columns of the embedding by `stretch`."""
        self._layout, self._scales, self._shape = layout, scales, layout.shape
        self._stretch = stretch
        circuit = layout.circuit
        self._units = np.full(layout.shape.width, scales.channel)
        self._units[self._columns(circuit.voice)] = scales.voice
        self._units[self._columns(circuit.carried)] = scales.carried
        self._mlps: dict[int, dict[str, sparse.csr_array]] = {}

    def weights(self, role: Role) -> Floats:
        """As many of its first rows and columns as are used."""
        layout, number = self._layout, role.layer or 0
        if role.part == "bias" or self.is_blank(role):
            return np.zeros([0] * len(role.axes))
        if role.kind in POST_NORMS:
            return np.full(self._shape.width, sqrt(self._shape.eps) / WHISPER * self._stretch)
        if number in layout.inserted:
            weights = self._inserted(role.kind, layout.inserted[number])
        elif role.is_residual_norm:
            weights = self._norm(role.kind, number)
        elif role.kind in HEAD_NORMS:
            size = self._shape.head_dim
            weights = envelope.rounded(np.append(np.full(size - 1, _HEAD_BALLAST / sqrt(size)), 0))
        elif role.kind in ("gate", "up", "down"):
            weights = self._mlp(number)[role.kind].toarray()
        else:
            weights = self._attention(role.kind, number)
        # The rows of facts are data, which an engine may round as it does the host's weights.
        is_data = number in layout.inserted and role.kind == "down"
        if not (np.abs(weights).max() <= LARGEST if is_data else envelope.is_inside(weights)):
            self._refuse(f"`{role.name()}` has a weight that a 16-bit type cannot hold")
        if number not in layout.inserted:
            weights = self._in_steps(role.kind, number, weights)
        is_normed = self._shape.family.post_norms and role.kind in ("o", "down")
        return weights * WHISPER if is_normed else weights

    def is_blank(self, role: Role) -> bool:
        """Whether it belongs to half a layer that does nothing."""
        layout, number = self._layout, role.layer or 0
        if number in layout.inserted:
            return role.kind not in MLP_KINDS or not layout.inserted[number]
        if role.kind in MLP_KINDS:
            return number != layout.last and not layout.layers[number].neurons
        return not layout.layers[number].fetches

    def bears_rounding(self, role: Role) -> bool:
        """Whether an engine may round what this matrix reads to 8 bits."""
        if (number := role.layer or 0) in self._layout.inserted:
            return False
        layer = self._layout.layers[number]
        if role.kind == "o":
            is_plain = brings_only_flags(self._layout.circuit, layer.fetches)
            return layer.attention_steps is not None and is_plain
        steps = layer.mlp_steps if role.kind in MLP_KINDS else layer.attention_steps
        return (layer.neuron_steps if role.kind == "down" else steps) is not None

    def _in_steps(self, kind: str, number: int, weights: Floats) -> Floats:
        """The norm scales each column to its steps, and `up` each neuron. Their readers undo it."""
        layer = self._layout.layers[number]
        steps = layer.mlp_steps if kind in MLP_KINDS else layer.attention_steps
        if steps is not None and Role(kind).is_residual_norm:
            weights = weights * self._column_scales(steps)
            weights[self._columns(set(self._layout.constants) - {ONE, ONE_LOW})] = PILOT / SMALLEST
            for column, size in self._layout.ballast.items():
                weights[column] = PILOT / size
        elif steps is not None and kind in ("q", "k", "v", "gate", "up"):
            scales = self._column_scales(steps)
            weights = weights / np.where(scales, scales, 1)
        if layer.neuron_steps and kind in ("up", "down"):
            scales = STEP / np.array(layer.neuron_steps)
            weights = weights * scales[:, None] if kind == "up" else weights / scales
        return weights

    def _column_scales(self, steps: Steps) -> Floats:
        """Zero for those that are not read."""
        scales = np.zeros(self._shape.width)
        for name, step in (steps | {ONE: STEP, ONE_LOW: 1}).items():
            scales[self._layout.columns[name]] = STEP / step
        return scales

    def _norm(self, kind: str, number: int) -> Floats:
        layout, weights = self._layout, np.zeros(self._shape.width)
        weights[list(layout.columns.values())] = 1 / SMALLEST
        weights[self._columns(layout.circuit.carried)] = 0
        # The codes of a tied embedding are read as they stand, to be taken out.
        is_clearing = number < VOICE_CLEARINGS and kind == "mlp_norm"
        weights[self._columns(layout.circuit.voice)] = self._scales.rms * is_clearing
        if kind == "mlp_norm" and layout.layers[number].tests_sums:
            weights[max(layout.ballast)] = 1
        return weights

    def _mlp(self, number: int) -> dict[str, sparse.csr_array]:
        if number not in self._mlps:
            layout, neurons = self._layout, self._layout.layers[number].neurons
            is_last = number == layout.last
            neurons += [Neuron(TRUE, TRUE, Linear(dict.fromkeys(layout.constants, -1)))] * is_last
            gains = sparse.diags_array([self._sharpness(neuron.gate) for neuron in neurons])
            units = self._units.copy()
            if number < VOICE_CLEARINGS:
                units[self._columns(layout.circuit.voice)] = 1
            down = sparse.lil_array(self._matrix([n.down for n in neurons]).multiply(units))
            for column, size in layout.ballast.items() if is_last else ():
                down[len(neurons) - 1, column] = -size * self._scales.rms
            is_rounded = layout.layers[number].mlp_steps is not None
            gate = gains @ self._matrix([n.gate for n in neurons], is_rounded)
            up = gains.power(-1) @ self._matrix([n.up for n in neurons], is_rounded)
            if layout.layers[number].tests_sums:
                one = self._one_from_both_ends()
                gate = sparse.vstack([one * SILU_IS_RELU, gate[1:]], format="csr")
                up = sparse.vstack([one / SILU_IS_RELU, up[1:]], format="csr")
            self._mlps[number] = {"gate": gate, "up": up, "down": sparse.csr_array(down.T)}
        return self._mlps[number]

    def _one_from_both_ends(self) -> sparse.csr_array:
        """A row that gives 1, or 0 if it is cut in two and the halves are rounded to 16 bits.

        The constants lie before every channel, and the ballast after.
        """
        column, size = max(self._layout.ballast.items())
        weight, row = SWAMPING / power_below(size), np.zeros((1, self._shape.width))
        row[0, [*self._columns([ONE, ONE_LOW]), column]] = weight * size, 1, -weight
        return sparse.csr_array(row)

    def _sharpness(self, gate: Linear) -> float:
        """The factor that makes SiLU a relu for this gate, and lets it overflow on no prompt."""
        low, high = self._layout.circuit.span(gate)
        nearest = 1 if gate.constant == round(gate.constant) else 0.25
        gain = min(_GATE / nearest, power_below(LARGEST / max(-low, high, 1)))
        is_graded = not self._layout.circuit.graded.isdisjoint(gate.terms)
        if gain * nearest < (1 if is_graded else SILU_IS_RELU):
            self._refuse(f"a gate ranges from {low:g} to {high:g}, which is too wide for float16")
        return gain

    def _attention(self, kind: str, number: int) -> Floats:
        shape, size, circuit = self._shape, self._shape.head_dim, self._layout.circuit
        layer = self._layout.layers[number]
        fetches, per_group = layer.fetches, layer.per_group
        heads = len(fetches) * (per_group if kind in "qo" else 1)
        weights = np.zeros((heads, size, shape.width))
        for group, fetch in enumerate(fetches):
            lanes = len(fetch.values)
            scales = np.array([lane_scale(circuit, fetch, lane) for lane in range(lanes)])[:, None]
            if kind == "v":
                weights[group, :lanes] = self._matrix(fetch.values).toarray() * scales
            elif kind == "o":
                for index, head in enumerate(fetch.heads, group * per_group):
                    weights[index, :lanes] = (
                        self._matrix(head.writes).toarray() * self._units / scales
                    )
            else:
                pattern = pattern_for(fetch, shape, circuit.context)
                assert pattern, "the context was chosen so that every fetch has a pattern"
                keys, queries = rows_for(fetch, pattern, shape)
                first, parts = (group * per_group, queries) if kind == "q" else (group, [keys])
                for index, rows in enumerate(parts, first):
                    weights[index] = self._scores(rows)
        if shape.family.gated_attention:  # a gate of zeros lets half through
            weights = np.hstack([weights, 0 * weights]) if kind == "q" else weights
            weights *= 2 if kind == "o" else 1
        matrix = weights.reshape(-1, shape.width)
        return matrix.T if kind == "o" else matrix

    def _scores(self, rows: Rows) -> Floats:
        """Their leads allow for the rounding."""
        weights = np.zeros((self._shape.head_dim, self._shape.width))
        rotating = np.round(rows.weights @ self._matrix(rows.forms), 9)
        weights[: len(rotating)] = envelope.rounded(rotating)
        weights[np.abs(weights) < SMALLEST] = 0
        if self._shape.family.qk_norm:
            weights[-1, self._layout.columns[ONE]] = _HEAD_BALLAST
        return weights

    def _inserted(self, kind: str, rows: Sequence[RowNeuron]) -> Floats:
        """No attention. A neuron's gate and its `up` are each divided by the host's rms."""
        layout, scales = self._layout, self._scales
        narrowing = layout.host.width / self._shape.width  # the mean is over more columns
        # Where the embedding is scaled by the root of the width, so is all of the host's state.
        swelling = narrowing**-0.5 if self._shape.family.scaled_embedding else 1
        size = narrowing * (swelling / self._stretch) ** 3 / (scales.opening * scales.host**2)
        largest = size * max(float(np.abs(row.values).max()) for row in rows)
        # Where the host's state is large so are the rows, and `up` then takes a share of that.
        share = 2 * power_below(max(largest / LARGEST, 0.5))
        # Each of the two is a number that 16 bits hold, over the ratio of that rms to this one.
        reading = scales.carried * NORM_GAIN / scales.host
        gate, up = scales.opening / reading, share / reading
        if kind == "mlp_norm":
            weights = np.zeros(self._shape.width)
            weights[self._columns(layout.circuit.carried)] = NORM_GAIN
            return weights
        if kind == "gate":
            return np.asarray(self._matrix([row.gate * gate for row in rows]).toarray())
        if kind == "up":
            return np.asarray(self._matrix([row.up * up for row in rows]).toarray())
        return np.stack([row.values for row in rows], axis=1).astype(np.float64) * size / share

    def _matrix(self, forms: Sequence[Linear], is_rounded: bool = False) -> sparse.csr_array:
        """Row `i` is `forms[i]`. Channels that share a column add up in it."""
        columns = self._layout.columns
        split = [_split_bias(form.terms, is_rounded) for form in forms]
        starts = np.cumsum([0, *map(len, split)])
        at = [columns[name] for terms in split for name in terms]
        weights = [weight for terms in split for weight in terms.values()]
        shape = len(forms), self._shape.width
        return sparse.csr_array((weights, at, starts), shape=shape, dtype=np.float64)

    def _columns(self, names: Iterable[str]) -> list[int]:
        return [self._layout.columns[name] for name in names]

    def _refuse(self, message: str) -> None:
        raise_all([breach(3, message, "simplify the formula, and report this as a bug")])


def _split_bias(terms: dict[str, float], is_rounded: bool) -> dict[str, float]:
    """Spread a bias over two constants, so that 8 bits hold each part, or 7 in q8_0."""
    if not (bias := terms.get(ONE)):
        return terms
    grid = 2.0 ** (ceil(log2(abs(bias))) - envelope.BITS)
    grid = max(2 * grid, 1) if is_rounded else grid
    low = bias - round(bias / grid) * grid
    return terms | {ONE: bias - low, ONE_LOW: low} if low else terms
