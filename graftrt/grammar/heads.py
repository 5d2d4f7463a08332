"""Put the grammar's looks into few heads and layers, and decode each test just in time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from graftcore.linear import TRUE, ZERO, Linear
from graftcore.opcodes import Bank, Fetch, Head, Latest

REACH = 48  # tokens over which a step looks back
_AT_ONCE = 3  # heads that share their keys; each takes a slow rotary plane
_PER_LAYER = 3  # such groups, as the smallest hosts have them
_HEAD_START = 4  # half layers


@dataclass(frozen=True, eq=False)
class Look:
    """`target` gets `value` from the latest word of that delay at which `skipped` is zero."""

    delay: int
    skipped: Linear
    value: Linear
    target: Linear

    @property
    def reads(self) -> list[str]:
        return [*self.value.channels, *self.skipped.channels]

    @property
    def writes(self) -> list[str]:
        return self.target.channels


Step = Look | Bank | Fetch
Layer = tuple[list[Fetch], list[Bank]]


def in_layers(
    steps: Sequence[Step], urgent: Iterable[str], is_word: Callable[[int], Linear]
) -> Iterator[Layer]:
    """Whatever leads to an `urgent` channel goes first."""
    heights, waiting = _heights(steps, urgent), list(steps)
    reads, writes = ({id(s): set(getattr(s, side)) for s in steps} for side in ("reads", "writes"))

    def ready() -> list[Step]:
        pending = set().union(*(writes[id(step)] for step in waiting))
        return [step for step in waiting if reads[id(step)].isdisjoint(pending)]

    def height(looks: Iterable[Look]) -> int:
        return max((heights[id(look)] for look in looks), default=-1)

    while waiting:
        now = ready()
        fetches = [step for step in now if isinstance(step, Fetch)]
        done: list[Step] = [*fetches]
        later = _heads(_without(waiting, now))
        # A look waits for one that will share its head, unless it is needed sooner than that.
        heads = [
            own for key, own in _heads(now).items() if height(own) > height(later.get(key, ()))
        ]
        heads.sort(key=height, reverse=True)
        while heads and len(fetches) < _PER_LAYER:
            delay = heads[0][0].delay
            some = [own for own in heads if own[0].delay == delay][:_AT_ONCE]
            heads = [own for own in heads if own not in some]
            fetches.append(_fetch(some, is_word(delay), f"words {delay} back"))
            done += chain(*some)
        waiting = _without(waiting, done)
        banks = [step for step in ready() if isinstance(step, Bank)]
        waiting = _without(waiting, banks)
        yield fetches, banks


def decoded(tests: Sequence[Bank], layers: Sequence[Layer]) -> Iterator[Bank]:
    """A bank for each layer, of the tests that are first read in the next. They share neurons."""
    first: dict[str, int] = {}
    for number, (fetches, banks) in enumerate(layers):
        reads = [op.reads for op in fetches] + [op.reads for op in banks]
        first = dict.fromkeys(chain(*reads), number) | first
    stages: dict[int, Bank] = {}
    for test in tests:
        stage = min((first[name] for name in test.writes if name in first), default=len(layers))
        stages.setdefault(stage, Bank(f"decode words {stage}", late=True)).neurons += test.neurons
    yield from (stages[stage] for stage in sorted(stages))


def _heights(steps: Sequence[Step], urgent: Iterable[str]) -> dict[int, int]:
    """For each step, how many half layers must follow it."""
    following, heights = dict.fromkeys(urgent, _HEAD_START), {}
    for step in reversed(steps):
        height = max((following.get(name, 0) for name in step.writes), default=0)
        heights[id(step)] = height = height + (height % 2 == isinstance(step, Bank))
        following |= {name: max(following.get(name, 0), height + 1) for name in step.reads}
    return heights


def _heads(steps: Iterable[Step]) -> dict[tuple[int, Linear], list[Look]]:
    heads: dict[tuple[int, Linear], list[Look]] = {}
    for look in (step for step in steps if isinstance(step, Look)):
        heads.setdefault((look.delay, look.skipped), []).append(look)
    return heads


def _fetch(heads: Sequence[Sequence[Look]], key: Linear, name: str) -> Fetch:
    targets = [{look.value: look.target for look in own} for own in heads]
    values = tuple(dict.fromkeys(chain(*targets)))
    tags = tuple(own[0].skipped for own in heads if own[0].skipped)
    queries = [
        Head(
            tuple(own.get(value, ZERO) for value in values),
            refuses=tuple(TRUE * (tag == looks[0].skipped) for tag in tags),
        )
        for looks, own in zip(heads, targets, strict=True)
    ]
    return Fetch(name, Latest(REACH), ((key, 0),), values, queries, tags)


def _without(steps: Sequence[Step], done: Sequence[Step]) -> list[Step]:
    gone = set(map(id, done))
    return [step for step in steps if id(step) not in gone]
