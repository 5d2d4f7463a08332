"""Store the sums that neurons read, where they are fewer than the channels in them.

Whatever wrote a channel then adds to those sums instead, which costs nothing: writing is linear.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from graftcore.channels import ChannelType
from graftcore.linear import ONE, Linear, total
from graftcore.opcodes import Bank, Fetch, Neuron
from graftrt.envelope import BITS
from graftrt.wiring import MAX_WHOLE, Wiring, size_class

MAX_IN_TABLE = 127  # a quantised embedding holds no more
_MAX_WEIGHT = 2**BITS  # of a write, in halves
_RARELY_READ = 128  # forms

Readers = Mapping[str, Mapping[int, float]]  # for each channel, its weight in each numbered form


def fused(circuit: Wiring) -> Wiring:
    """A circuit that says the same with fewer channels."""
    readers = _readers(circuit)
    rare = [own for op in circuit.ops if (own := _rarely_read(op, circuit, readers))]
    taken = {name for names in rare for name in names}
    fusion = _Fusion(circuit)
    for names in (*rare, *_read_alike(circuit, {n: readers[n] for n in readers if n not in taken})):
        fusion.add(names, list(_sums(names, readers)))
    return fusion.circuit()


def _readers(circuit: Wiring) -> dict[str, dict[int, float]]:
    """Of the whole numbers that only neurons read."""
    found, number = defaultdict[str, dict[int, float]](dict), 0
    kept = {ONE, *circuit.voice, *circuit.carried, *circuit.vetoes}
    kept.update(name for form in circuit.promised for name in form.terms)
    for op in circuit.ops:
        if isinstance(op, Fetch):
            kept.update(op.reads)
            continue
        for form in (form for neuron in op.neurons for form in (neuron.gate, neuron.up)):
            number += 1
            for name, weight in form.terms.items():
                if name not in kept:
                    found[name][number] = weight
    return {n: own for n, own in found.items() if n not in kept and circuit.types[n].is_whole}


def _read_alike(circuit: Wiring, readers: Readers) -> Iterator[list[str]]:
    """Channels that are only ever read in one sum."""
    alike = defaultdict[object, list[str]](list)
    for name, own in readers.items():
        first = next(iter(own.values()))
        ratios = tuple(weight / first for weight in own.values())
        alike[tuple(own), ratios, circuit.registers.get(name)].append(name)
    return (names for names in alike.values() if names[1:])


def _rarely_read(op: Bank | Fetch, circuit: Wiring, readers: Readers) -> list[str]:
    """What a fetch brings for a few long patterns alone, such as the far end of the window."""
    if not isinstance(op, Fetch):
        return []
    names = [name for name in op.writes if 0 < len(readers.get(name, ())) <= _RARELY_READ]
    names = [name for name in names if circuit.types[name].low < 0]  # codes
    levels = sorted({len(readers[name]) for name in names})
    options = [[name for name in names if len(readers[name]) <= most] for most in levels]
    return max([[], *options], key=lambda some: len(some) - len(_sums(some, readers)))


def _sums(names: Iterable[str], readers: Readers) -> dict[Linear, None]:
    parts = defaultdict[int, dict[str, float]](dict)
    for name in names:
        for number, weight in readers[name].items():
            parts[number][name] = weight
    return dict.fromkeys(_reduced(terms)[0] for terms in parts.values())


def _reduced(terms: Mapping[str, float]) -> tuple[Linear, float]:
    """A sum whose smallest weight is 1, and its factor."""
    factor = min((abs(weight), name, weight) for name, weight in terms.items())[2]
    return Linear({name: weight / factor for name, weight in terms.items()}), factor


class _Fusion:
    def __init__(self, old: Wiring) -> None:
        self._old = old
        self._new = replace(
            old,
            tables=dict(old.tables),
            types=dict(old.types),
            registers=dict(old.registers),
            instructions=dict(old.instructions),
        )
        self._sets: dict[str, int] = {}  # the channels that go, by their set
        self._targets: dict[str, Linear] = {}  # and what is written in the place of each
        self._names: dict[Linear, str] = {}  # of the sums
        self._written = defaultdict[str, float](float)  # the largest weight of a write to each
        for op in old.ops:
            for form in _writes(op):
                for name, weight in form.terms.items():
                    size = abs(2 * weight) if not 2 * weight % 1 else _MAX_WEIGHT + 1
                    self._written[name] = max(self._written[name], size)

    def add(self, names: list[str], sums: list[Linear]) -> None:
        """Unless a sum would be too large to be exact."""
        old, new = self._old, self._new
        if not all(map(self._fits, sums)):
            return
        self._sets |= dict.fromkeys(names, len(self._names))
        for form in sums:
            self._names[form] = name = f"{form.channels[0]} +{len(self._names)}"
            new.declare(name, self._type(form), old.instructions[form.channels[0]])
            if (first := form.channels[0]) in old.registers:
                new.registers[name] = old.registers[first]
            if tables := [old.tables[n] * w for n, w in form.terms.items() if n in old.tables]:
                new.tables[name] = sum(tables[1:], tables[0])
        for name in names:
            new.tables.pop(name, None)
            self._targets[name] = Linear({self._names[s]: s.terms.get(name, 0) for s in sums})

    def circuit(self) -> Wiring:
        self._new.ops = list(map(self._op, self._old.ops))
        return self._new

    def _type(self, form: Linear) -> ChannelType:
        """It holds a part of the sum too, while it is being written."""
        kinds = ((self._old.types[name], weight) for name, weight in form.terms.items())
        ends = [(0, kind.low * weight, kind.high * weight) for kind, weight in kinds]
        return ChannelType(sum(map(min, ends)), sum(map(max, ends)))

    def _fits(self, form: Linear) -> bool:
        old, terms, size = self._old, form.terms.items(), self._type(form).largest
        if any(weight % 1 for _, weight in terms):
            return False
        if sum(abs(weight) * self._written[name] for name, weight in terms) > _MAX_WEIGHT:
            return False
        if form.channels[0] not in old.registers:
            return size <= MAX_IN_TABLE
        # Its readers' vetoes allow for so much of another program's numbers.
        allowed = old.span(form)[1] if len(old.running) > 1 else MAX_WHOLE
        return size <= MAX_WHOLE and size_class(size) <= allowed

    def _op(self, op: Bank | Fetch) -> Bank | Fetch:
        if isinstance(op, Fetch):
            heads = [replace(h, writes=tuple(map(self._write, h.writes))) for h in op.heads]
            return replace(op, heads=heads)
        neurons = [
            Neuron(self._read(n.gate), self._read(n.up), self._write(n.down), n.owners)
            for n in op.neurons
        ]
        return replace(op, neurons=[neuron for neuron in neurons if neuron.down])

    def _read(self, form: Linear) -> Linear:
        if self._sets.keys().isdisjoint(form.terms):
            return form
        terms, parts = dict[str, float](), defaultdict[int, dict[str, float]](dict)
        for name, weight in form.terms.items():
            (parts[self._sets[name]] if name in self._sets else terms)[name] = weight
        sums = map(_reduced, parts.values())
        return Linear.taking(terms | {self._names[own]: factor for own, factor in sums})

    def _write(self, form: Linear) -> Linear:
        if self._sets.keys().isdisjoint(form.terms):
            return form
        terms = form.terms.items()
        return total(self._targets[n] * w if n in self._sets else Linear({n: w}) for n, w in terms)


def _writes(op: Bank | Fetch) -> Iterator[Linear]:
    if isinstance(op, Bank):
        return (neuron.down for neuron in op.neurons)
    return (form for head in op.heads for form in head.writes)
