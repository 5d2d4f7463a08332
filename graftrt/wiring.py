"""Build a circuit whose channels are typed, from neurons that remove noise.

Every channel holds a whole number of at most 256, which no 16-bit type rounds. Attention returns
such a number with some error, so whatever is fetched goes through `when` or `staircase` next.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil

from graftcore.channels import FLAG, ChannelType, signed
from graftcore.linear import ONE, TRUE, ZERO, Linear, total
from graftcore.opcodes import Bank, Circuit, Kernel, Neuron

TRIT, DIGIT = signed(1), ChannelType(0, 9)
MAX_WHOLE = 256  # bfloat16 holds every whole number up to this
MAX_QUARTERED = 63  # and every quarter up to this
_STEEP = 32
_SIZE_CLASSES = 2, 16, 64, MAX_WHOLE


def size_class(largest: float) -> int:
    """A register shares its column only with those of its own class."""
    return next((size for size in _SIZE_CLASSES if largest <= size), ceil(largest))


@dataclass
class Gates(Bank):
    types: dict[str, ChannelType] = field(default_factory=dict, repr=False)

    def when(
        self,
        conditions: Iterable[Linear],
        down: Linear,
        up: Linear = TRUE,
        owners: tuple[str, ...] = (),
    ) -> None:
        """Write `up` to `down` where all conditions hold: each is 1 if so, else at most 0.

        With no `up` the neuron is (1 - 2m)(1 + 2m) in what is missing, which squares any noise.
        """
        missing = total(1 - condition for condition in conditions)
        self.kink(1 - 2 * missing, down, 1 + 2 * missing if up is TRUE else up, owners)

    def copy(
        self, conditions: Sequence[Linear], sources: Sequence[Linear], targets: Sequence[Linear]
    ) -> None:
        """For flags and trits."""
        for source, target in zip(sources, targets, strict=True):
            self.when([*conditions, source], target)
            if any(self.types[name].low < 0 for name in target.channels):
                self.when([*conditions, -source], -target)

    def staircase(
        self,
        value: Linear,
        first: int,
        rows: Sequence[Linear],
        centre: int = 0,
        veto: Linear = ZERO,
    ) -> None:
        """Write `rows[value - first] - rows[centre - first]`, with the end rows going on.

        Steps lead away from the centre, so no neuron is larger than `value - centre`. If that
        leaves room for quarters, each step is flat within a quarter of every whole number.
        """
        last = first + len(rows) - 1
        is_flat = max(last - centre, centre - first) <= MAX_QUARTERED
        foot, top = (0.25, 0.75) if is_flat else (0, 1)
        for side, end in ((1, last), (-1, first)):
            outward = value * side - veto
            for level in range(centre, end, side):
                if (here := rows[level - first]) != (there := rows[level + side - first]):
                    rise = (there - here) * (1 / (top - foot))
                    for start, down in ((foot, rise), (top, -rise)):
                        bias = outward.constant - side * level - start
                        terms = outward.terms | {ONE: bias}
                        self.neurons.append(
                            Neuron(Linear.taking(terms) if bias else Linear(terms), TRUE, down)
                        )

    def any(self, count: Linear, target: Linear) -> None:
        """Write 1 where the count is not zero."""
        self.staircase(count, 0, [ZERO, target])

    def above(self, value: Linear, level: int, down: Linear, veto: Linear = ZERO) -> None:
        """Write 1 where a value with no noise is above `level`, by however much."""
        self.kink(value - level - veto, down)
        self.kink(value - level - 1 - veto, -down)

    def equal(
        self, value: Linear, level: int, down: Linear, up: Linear = TRUE, veto: Linear = ZERO
    ) -> None:
        """Write `up` where a value with no noise is at `level`."""
        for knot, bend in ((-1, 1), (0, -2), (1, 1)):
            self.kink(value - level - knot - veto, bend * down, up)

    def step(self, value: Linear, down: Linear) -> None:
        """0 below a half, and 1 above."""
        self.kink(_STEEP * value - _STEEP // 2 + 1, down)
        self.kink(_STEEP * value - _STEEP // 2, -down)

    def restore(self, source: Linear, target: Linear, veto: Linear = ZERO) -> None:
        """Copy a whole number, and leave its noise behind."""
        kind = self.types[target.channels[0]]
        levels = range(int(kind.low), int(kind.high) + 1)
        self.staircase(source, levels[0], [target * level for level in levels], veto=veto)


@dataclass
class Wiring(Circuit):
    instruction: str = ""  # that new channels belong to
    # Only one program computes at a time, so registers of different programs share columns.
    registers: dict[str, frozenset[str]] = field(default_factory=dict)  # and their programs
    running: dict[str, Linear] = field(default_factory=dict)  # each program's flag
    idle: Linear = ZERO  # on where none of those is
    promised: dict[Linear, float] = field(default_factory=dict)  # bounds that types do not show
    graded: set[str] = field(default_factory=set)  # read by gates that need no sharp corner
    alarms: set[str] = field(default_factory=set)  # zero, or else large enough to shut any gate
    _groups: dict[str, str] = field(default_factory=dict)

    @property
    def vetoes(self) -> list[str]:
        """The channels that keep a program's neurons shut while it does not run."""
        return total([self.idle, *self.running.values()]).channels

    def channel(self, name: str, kind: ChannelType = FLAG) -> Linear:
        return self.declare(name, kind, self.instruction)

    def several(self, stem: str, count: int, kind: ChannelType = FLAG) -> list[Linear]:
        return [self.channel(f"{stem}:{index}", kind) for index in range(count)]

    def like(self, stem: str, sources: Sequence[Linear]) -> list[Linear]:
        return [self.channel(f"{stem}:{i}", self.kind(form)) for i, form in enumerate(sources)]

    def kind(self, form: Linear) -> ChannelType:
        """Of a channel, or of a sum of flags that exclude each other."""
        return self.types[form.channels[0]] if len(form.terms) == 1 and form.channels else FLAG

    def gates(self, name: str, *, late: bool = False) -> Gates:
        bank = Gates(name, late=late, types=self.types)
        self.ops.append(bank)
        return bank

    def analog(self, name: str) -> Gates:
        """A bank that may handle numbers that are not whole."""
        bank = self.gates(name)
        bank.analog = True
        return bank

    def look(
        self,
        name: str,
        kernel: Kernel,
        key: Linear,
        values: Sequence[Linear],
        *,
        shift: int = 0,
        late: bool = False,
    ) -> list[Linear]:
        """A one-headed fetch, whose channels are declared with the types of `values`."""
        self.like(name, values)
        return self.fetch(name, kernel, key, values, shift=shift, late=late)

    def span(self, form: Linear) -> tuple[float, float]:
        """All that a form can come to, with other programs' numbers in its registers."""
        if self.promised and form in self.promised:
            return -self.promised[form], self.promised[form]
        low = high = form.constant
        rivals: dict[str, list[float]] = {}
        for name, weight in form.terms.items():
            if name in self._groups:
                rivals.setdefault(self._groups[name], [0.0]).append(weight)
            elif name in self.registers:
                most = abs(weight) * size_class(self.types[name].largest)
                low, high = low - most, high + most
            elif name != ONE:
                ends = weight * self.types[name].low, weight * self.types[name].high
                low, high = low + min(ends), high + max(ends)
        return low + sum(map(min, rivals.values())), high + sum(map(max, rivals.values()))

    def exclusive(self, flags: Iterable[Linear]) -> None:
        """Promise that at most one of these is on at any token."""
        names = [flag.channels[0] for flag in flags]
        self._groups |= dict.fromkeys(names, names[0]) if names else {}

    def only_for(self, programs: frozenset[str], neurons: Iterable[Neuron]) -> list[Neuron]:
        """The veto is an exact zero while one of the programs runs."""
        others = self.idle + total(f for name, f in self.running.items() if name not in programs)
        owners = tuple(sorted(programs))

        def vetoed(gate: Linear) -> Linear:
            size = 8 * ceil((1.25 * max(self.span(gate)[1], 0) + 2) / 8)
            return Linear.taking(gate.terms | dict.fromkeys(others.terms, -float(size)))

        return [Neuron(vetoed(n.gate), n.up, n.down, owners) for n in neurons]
