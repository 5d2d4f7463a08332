"""Put a circuit's tasks in layers and its channels in columns, and so settle the grown model."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from graftcore.families import Shape
from graftcore.k_quants import SUPER_BLOCK
from graftcore.linear import TRUE, ZERO, channel
from graftcore.opcodes import Bank, Fetch, Neuron, RowNeuron
from graftld.grow import bytewise
from graftld.grow.bytewise import Clearing, Steps
from graftld.grow.columns import EMBEDDING, Life
from graftld.grow.fitting import Fit, Fitting
from graftld.grow.packing import packed
from graftld.grow.scales import CODE_SCALE
from graftld.grow.target import BLOCK, Target
from graftrt.envelope import rounded
from graftrt.soundness import SpreadSums
from graftrt.wiring import Wiring

VOICE_CLEARINGS = 3  # layers that remove the codes which tied embeddings put in the voice


@dataclass
class Layer:
    per_group: int  # query heads for each key-value head
    fetches: list[Fetch] = field(default_factory=list)  # one for each key-value head
    banks: list[Bank] = field(default_factory=list)
    # Where an engine may round them to 8 bits: what attention reads, the MLP, and its neurons.
    attention_steps: Steps | None = None
    mlp_steps: Steps | None = None
    neuron_steps: list[float] | None = None

    @property
    def neurons(self) -> list[Neuron]:
        return [neuron for bank in self.banks for neuron in bank.neurons]

    @property
    def tests_sums(self) -> bool:
        return any(isinstance(bank, SpreadSums) for bank in self.banks)


@dataclass
class Layout:
    circuit: Wiring
    host: Shape
    shape: Shape  # of the grown model
    target: Target
    layers: list[Layer] = field(default_factory=list)
    columns: dict[str, int] = field(default_factory=dict)
    lives: dict[str, Life] = field(default_factory=dict)
    constants: list[str] = field(default_factory=list)
    ballast: dict[int, int] = field(default_factory=dict)
    inserted: dict[int, list[RowNeuron]] = field(default_factory=dict)  # layers inside the host

    @property
    def host_layers(self) -> list[int]:
        """The number that each of the host's layers has now."""
        return [n for n in range(len(self.layers), self.shape.layers) if n not in self.inserted]

    @property
    def last(self) -> int:
        """The layer that removes the ballast. Those after it are blank."""
        return max(number for number, layer in enumerate(self.layers) if layer.banks)


def lay_out(circuit: Wiring, host: Shape, target: Target) -> Layout:
    fit = _spaced(Fitting(circuit, host, target).best(), host, target)
    layers, reserved = _layers(circuit, fit, host, target), fit.reserved
    period = target.period(host)
    layers += [Layer(layers[0].per_group) for _ in range(-len(layers) % period)]
    columns = reserved.columns | {name: reserved.free[n] for name, n in fit.columns.numbers.items()}
    needed = max(len(layer.neurons) for layer in layers) + 1  # one removes the ballast
    may_be_k_quant = target.is_gguf and not host.neurons % SUPER_BLOCK
    block = SUPER_BLOCK if may_be_k_quant else max(target.block, BLOCK)
    neurons = (
        host.neurons if needed <= host.neurons or target.is_thin else -(-needed // block) * block
    )
    inserted = _inserted(circuit, len(layers), None if target.is_thin else neurons, period)
    if target.gguf and host.layers + len(layers) + len(inserted) == target.gguf.odd_depth:
        layers += [Layer(layers[0].per_group) for _ in range(period)]
        inserted = {number + period: rows for number, rows in inserted.items()}
    depth = host.layers + len(layers) + len(inserted)
    shape = replace(_widened(host, fit.width, target), layers=depth, neurons=neurons)
    placed = layers, columns, fit.columns.lives, reserved.constants, reserved.ballast, inserted
    return Layout(circuit, host, shape, target, *placed)


def padding_alone(host: Shape, target: Target) -> Layout:
    """No layers, and the fewest columns that make whole blocks."""
    step = target.width_step(host) if target.adds_heads(host) else target.block
    return Layout(Wiring(0), host, _widened(host, -(-host.width // step) * step, target), target)


def _widened(host: Shape, width: int, target: Target) -> Shape:
    eps = host.eps if host.family.keeps_eps else host.eps * host.width / width
    if host.family.post_norms:  # new layers are divided by its root, which 16 bits must hold
        eps = float(rounded(np.sqrt(eps))) ** 2
    shape = replace(host, width=width, eps=eps)
    if not target.adds_heads(host):
        return shape
    heads = width // host.head_dim
    return replace(shape, heads=heads, kv_heads=heads * host.kv_heads // host.heads)


def _spaced(fit: Fit, host: Shape, target: Target) -> Fit:
    """With idle layers put in, until all that attend stand where they can."""
    attending = {time // 2 for task, time in fit.times.items() if not task.is_bank}
    numbers, places = count(), []
    for layer in range(fit.layers):
        places.append(
            next(n for n in numbers if layer not in attending or target.can_attend(host, n))
        )

    def moved(time: int) -> int:
        return time if time == EMBEDDING else 2 * places[time // 2] + time % 2

    lives = {
        name: replace(life, written=moved(life.written), cleared=moved(life.cleared))
        for name, life in fit.columns.lives.items()
    }
    clearings = [(moved(time), name, size) for time, name, size in fit.columns.clearings]
    return replace(
        fit,
        times={task: moved(time) for task, time in fit.times.items()},
        columns=replace(fit.columns, lives=lives, clearings=clearings),
    )


def _inserted(
    circuit: Wiring, front: int, size: int | None, period: int
) -> dict[int, list[RowNeuron]]:
    """The layers inside the host, by their numbers. Some are empty, to make whole periods."""
    inserted: dict[int, list[RowNeuron]] = {}
    for before in sorted({row.layer for row in circuit.rows}):
        rows = [row for row in circuit.rows if row.layer == before]
        each = size or len(rows)
        parts = [rows[first : first + each] for first in range(0, len(rows), each)]
        for part in parts + [[]] * (-len(parts) % period):
            inserted[front + len(inserted) + before] = part
    return inserted


def _layers(circuit: Wiring, fit: Fit, host: Shape, target: Target) -> list[Layer]:
    layers = [Layer(host.heads // host.kv_heads) for _ in range(fit.layers)]
    for task, time in fit.times.items():
        if isinstance(task.op, Fetch):
            layers[time // 2].fetches.append(task.op)
        elif not isinstance(task.op, SpreadSums):
            layers[time // 2].banks.append(task.op)
    for layer, bank in zip(layers, _clearings(circuit, fit, host), strict=True):
        layer.banks.append(bank)
        if target.is_thin:
            layer.fetches, layer.per_group = packed(layer.fetches, host.head_dim)
        if target.is_bytewise:
            layer.attention_steps = bytewise.attention_steps(circuit, layer.fetches)
            if layer is not layers[-1]:
                layer.mlp_steps = bytewise.mlp_steps(circuit, layer.banks)
                layer.neuron_steps = bytewise.neuron_steps(circuit, layer.banks)
    for task in fit.times:
        if isinstance(task.op, SpreadSums):
            _spread(task.op, layers, min(fit.times[reader] for reader in task.after) // 2)
    for layer in layers:
        if layer.neuron_steps:
            layer.banks, layer.neuron_steps = bytewise.with_pilots(layer.banks, layer.neuron_steps)
    # A GGUF file needs two matrices of zeros, which it stores in types that stop `llama-quantize`.
    if target.is_gguf and (target.is_thin or all(layer.fetches for layer in layers)):
        layers.append(Layer(1 if target.is_thin else layers[0].per_group))
    return layers


def _clearings(circuit: Wiring, fit: Fit, host: Shape) -> list[Clearing]:
    """Registers of several programs that leave a column together share a neuron."""
    leaving = defaultdict[tuple[int, int], dict[str, float]](dict)
    for time, name, size in fit.columns.clearings:
        leaving[time // 2, fit.columns.numbers[name]][name] = size
    banks = [Clearing("clear") for _ in range(fit.layers)]
    for (layer, _), sizes in leaving.items():
        name = max(sizes, key=sizes.__getitem__)
        neurons = [Neuron(TRUE, channel(name), -channel(name))]
        programs = frozenset[str]().union(*(fit.columns.lives[own].programs for own in sizes))
        banks[layer].neurons += circuit.only_for(programs, neurons) if programs else neurons
        banks[layer].sizes.append(
            bytewise.largest_in_column(circuit, name) if programs else sizes[name]
        )
    for bank in banks[: VOICE_CLEARINGS * host.tied]:
        bank.neurons += [Neuron(TRUE, channel(name), -channel(name)) for name in circuit.voice]
        bank.sizes += [CODE_SCALE] * len(circuit.voice)
    return banks


def _spread(test: SpreadSums, layers: list[Layer], due: int) -> None:
    """The test of sums goes round an MLP of 16 bits, which is made as full as any other such.

    Whatever parts the neurons of one of those then parts the test's last from its others.
    """
    size = max(len(layer.neurons) for layer in layers if not layer.neuron_steps)

    def cost(layer: Layer) -> int:
        """Of filling it, and of widening it from 8 bits."""
        return max(size - len(layer.neurons), 0) + len(layer.neurons) // 2 * bool(
            layer.neuron_steps
        )

    layer = min(layers[:due], key=cost)
    lack = size - len(layer.neurons)
    first, last = (replace(test, neurons=some) for some in (test.neurons[:-1], test.neurons[-1:]))
    layer.banks = [first, *layer.banks, Bank("unused", [Neuron(ZERO, ZERO, ZERO)] * lack), last]
    layer.mlp_steps = layer.neuron_steps = None
