"""The opcodes of a circuit. `interpreter.py` says what each one means.

A circuit is a list of opcodes over named channels, in an order in which every channel is
written before it is read. It knows no layer, column, head or neuron numbers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from graftcore.channels import FLAG, ChannelType
from graftcore.linear import ONE, TRUE, ZERO, Linear, total


@dataclass(frozen=True)
class At:
    """Attend to the token exactly `shift` back, for shifts of up to `span`."""

    span: int


@dataclass(frozen=True)
class Within:
    """Attend to any key at most `shift` back, for shifts of up to `span`."""

    span: int


@dataclass(frozen=True)
class Mean:
    """Attend equally to all keys that are exactly `shift` back, once their own shifts are counted.

    Values may be any numbers, and be added to in place.
    """

    span: int


@dataclass(frozen=True)
class Beyond:
    """Attend to any key that is further back than nearly the circuit's whole context."""

    FRACTION: ClassVar[float] = 0.99


@dataclass(frozen=True)
class Latest:
    """Attend to the nearest key at most `reach` back.

    Rounding may confuse keys that are less than `gap` apart, or less than `far_gap` apart when
    they are more than `near` back. A key may be given a head start of up to `slack` tokens.
    """

    reach: int
    gap: int = 1
    slack: int = 0
    near: int | None = None
    far_gap: int = 0


Kernel = At | Within | Mean | Beyond | Latest
Shifted = tuple[tuple[Linear, int], ...]  # (flag, shift) pairs; at most one flag is on


@dataclass(frozen=True)
class Head:
    """One query. Value number `i` of the chosen token is written to `writes[i]`."""

    writes: tuple[Linear, ...]
    shifts: Shifted = ((TRUE, 0),)
    refuses: tuple[Linear, ...] = ()  # a key is passed over if it has a tag that is on here


@dataclass
class Fetch:
    """Attention: heads that share keys and values. With no key in reach a head reads zeros.

    Values must be small whole numbers, which survive a 16-bit cache, and zero at every token
    that is not a key.
    """

    name: str
    kernel: Kernel
    keys: Shifted
    values: tuple[Linear, ...]
    heads: list[Head]
    tags: tuple[Linear, ...] = ()
    late: bool = False  # run just before its readers, so that it holds channels briefly

    @property
    def reads(self) -> list[str]:
        forms = [flag for flag, _ in self.keys] + [*self.values, *self.tags]
        for head in self.heads:
            forms += [flag for flag, _ in head.shifts] + list(head.refuses)
        return _names(forms)

    @property
    def writes(self) -> list[str]:
        return _names(target for head in self.heads for target in head.writes)


@dataclass(frozen=True)
class Neuron:
    """Adds `relu(gate) * up` to each channel of `down`, times that channel's weight."""

    gate: Linear
    up: Linear
    down: Linear
    owners: tuple[str, ...] = ()  # programs; none means the shared library

    @property
    def is_condition(self) -> bool:
        """Whether it is (1 - 2m)(1 + 2m), with perhaps more in its gate to keep it shut."""
        gate, up = self.gate.terms, self.up.terms
        is_mirrored = all(gate.get(name) == -up[name] for name in up if name != ONE)
        return is_mirrored and len(up) > (ONE in up) and gate.get(ONE, 0) + up.get(ONE, 0) == 2


@dataclass
class Bank:
    """Neurons that run side by side in one MLP."""

    name: str
    neurons: list[Neuron] = field(default_factory=list)
    analog: bool = False  # needs float32; other banks handle only small whole numbers
    late: bool = False

    @property
    def reads(self) -> list[str]:
        return _names(form for neuron in self.neurons for form in (neuron.gate, neuron.up))

    @property
    def writes(self) -> list[str]:
        return _names(neuron.down for neuron in self.neurons)

    def kink(
        self, gate: Linear, down: Linear, up: Linear = TRUE, owners: tuple[str, ...] = ()
    ) -> None:
        if down and up:
            self.neurons.append(Neuron(gate, up, down, owners))

    def when(
        self,
        conditions: Iterable[Linear],
        down: Linear,
        up: Linear = TRUE,
        owners: tuple[str, ...] = (),
    ) -> None:
        """Write `up` to `down` where all conditions hold: each is 1 if so, else at most 0."""
        self.kink(2 * total(condition - 1 for condition in conditions) + 1, down, up, owners)

    def copy(
        self, conditions: Sequence[Linear], sources: Sequence[Linear], targets: Sequence[Linear]
    ) -> None:
        for source, target in zip(sources, targets, strict=True):
            self.when(conditions, target, source)

    def merged(self) -> list[Neuron]:
        """The neurons, with those that compute the same thing joined into one."""
        joined: dict[tuple[Linear, Linear], Neuron] = {}
        for neuron in self.neurons:
            twin = joined.get((neuron.gate, neuron.up))
            if twin is not None:
                owners = tuple(sorted({*twin.owners, *neuron.owners}))
                neuron = Neuron(neuron.gate, neuron.up, twin.down + neuron.down, owners)
            joined[neuron.gate, neuron.up] = neuron
        return [neuron for neuron in joined.values() if neuron.down]


@dataclass(frozen=True, eq=False)
class RowNeuron:
    """A neuron in a layer of its own before the host's layer `layer`.

    Where `gate` is 1 it adds `values / (mean(x²) + eps)` to the host's residual `x`.
    """

    layer: int
    gate: Linear  # 1, or below 0
    values: NDArray[np.float32]  # [the host's width]
    owner: str
    up: Linear = ZERO  # 1 where it or another row of its kind of table fires, and else 0


@dataclass
class Circuit:
    """Opcodes, the per-token tables that feed them, and the code in which they speak."""

    context: int
    tables: dict[str, NDArray[np.float32]] = field(default_factory=dict)  # each [vocabulary]
    ops: list[Fetch | Bank] = field(default_factory=list)
    # A token's logit is raised by a huge multiple of `voice[channel][token] * channel`.
    voice: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    rows: list[RowNeuron] = field(default_factory=list)
    types: dict[str, ChannelType] = field(default_factory=lambda: {ONE: FLAG})
    instructions: dict[str, str] = field(default_factory=dict)  # that each channel belongs to

    @property
    def channels(self) -> list[str]:
        """Every one that is read or written."""
        used = [name for op in self.ops for name in (*op.reads, *op.writes)]
        return list(dict.fromkeys([*self.tables, *self.voice, *self.carried, *used]))

    def declare(self, name: str, kind: ChannelType, instruction: str) -> Linear:
        self.types[name], self.instructions[name] = kind, instruction
        return Linear({name: 1})

    @property
    def carried(self) -> list[str]:
        """The channels that rows read, which must last into the host."""
        return _names(row.gate for row in self.rows)

    def table(self, name: str, values: ArrayLike) -> Linear:
        self.tables[name] = np.asarray(values, dtype=np.float32)
        return Linear({name: 1})

    def bank(self, name: str, *, analog: bool = False, late: bool = False) -> Bank:
        bank = Bank(name, analog=analog, late=late)
        self.ops.append(bank)
        return bank

    def fetch(
        self,
        name: str,
        kernel: Kernel,
        key: Linear,
        values: Sequence[Linear],
        *,
        shift: int = 0,
        late: bool = False,
    ) -> list[Linear]:
        """Add a one-headed fetch, and return the channels that receive `values`."""
        targets = [Linear({f"{name}:{index}": 1}) for index in range(len(values))]
        heads = [Head(tuple(targets), ((TRUE, shift),))]
        self.ops.append(Fetch(name, kernel, ((key, 0),), tuple(values), heads, late=late))
        return targets

    def prune(self, keep: Iterable[str] = ()) -> None:
        """Drop what neither the voice nor a row needs, and reads of channels nobody writes."""
        self._drop_silent()
        live = {*self.voice, *self.carried, *keep}
        for op in reversed(self.ops):
            if isinstance(op, Bank):
                neurons = (Neuron(n.gate, n.up, _only(n.down, live), n.owners) for n in op.neurons)
                op.neurons = [neuron for neuron in neurons if neuron.down]
            else:
                _prune_fetch(op, live)
            if op.writes:
                live.update(op.reads)
        self.ops = [op for op in self.ops if op.writes]
        self.tables = {name: values for name, values in self.tables.items() if name in live}

    def _drop_silent(self) -> None:
        """What is always zero is not read, and a neuron that then never fires writes nothing."""
        written = {ONE, *(name for name, values in self.tables.items() if values.any())}
        for op in self.ops:
            if isinstance(op, Fetch):
                _read_only(op, written)
                written.update(op.writes)
                continue
            if not written.issuperset(op.reads):
                neurons = (
                    replace(n, gate=_only(n.gate, written), up=_only(n.up, written))
                    for n in op.neurons
                )
                op.neurons = [n for n in neurons if n.up and self._highest(n.gate) > 0]
            op.neurons = op.merged()
            written.update(op.writes)

    def _highest(self, form: Linear) -> float:
        kinds = ((self.types[name], form.terms[name]) for name in form.channels)
        return form.constant + sum(max(kind.low * w, kind.high * w) for kind, w in kinds)


def _read_only(op: Fetch, written: set[str]) -> None:
    def flags(shifted: Shifted) -> Shifted:
        return tuple((_only(flag, written), shift) for flag, shift in shifted)

    op.keys, op.tags = flags(op.keys), tuple(_only(tag, written) for tag in op.tags)
    op.values = tuple(_only(value, written) for value in op.values)
    op.heads = [
        Head(
            tuple(target * bool(x) for x, target in zip(op.values, head.writes, strict=True)),
            flags(head.shifts),
            tuple(_only(form, written) for form in head.refuses),
        )
        for head in op.heads
    ]


def _prune_fetch(op: Fetch, live: set[str]) -> None:
    heads = (replace(h, writes=tuple(_only(form, live) for form in h.writes)) for h in op.heads)
    op.heads = [head for head in heads if any(head.writes)]
    op.values = tuple(
        value if any(head.writes[index] for head in op.heads) else ZERO
        for index, value in enumerate(op.values)
    )


def _only(form: Linear, names: set[str]) -> Linear:
    if names.issuperset(form.terms):
        return form
    return Linear({name: weight for name, weight in form.terms.items() if name in names})


def _names(forms: Iterable[Linear]) -> list[str]:
    return [name for name in dict.fromkeys(chain(*(form.terms for form in forms))) if name != ONE]
