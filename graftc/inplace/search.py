"""Place each instruction where it is measured to disturb the host least."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np
import torch

from graftc.inplace.activations import Activations
from graftc.inplace.lowering import Lowering, Place, Unfit
from graftc.inplace.meaning import Meaning
from graftc.inplace.opcodes import group_of
from graftcore.errors import GraftError
from graftcore.surgery import OUTPUT, SET, Site, Slice, Write
from graftfront.opcodes import NEURONS, SWITCHES, VALUES, Instruction
from graftio.cli import progress
from graftrt.kernels import Floats

MAX_KL = 0.5  # the published rule
DEFAULT_BOUND = 0.2  # of an instruction's error, over its largest value
MAX_STRAY = 0.05
_LAYERS_TRIED = 3


@dataclass(frozen=True)
class Trial:
    place: Place
    sites: list[Site]
    write: Write | None
    error: float  # how far what it writes is from its meaning; for a switch, its stray reading
    kl: float  # off scope, with all instructions so far
    worst: int  # the token at which that is
    later: list[torch.Tensor]


class Search:
    def __init__(
        self,
        activations: Activations,
        meaning: Meaning,
        avoided: Collection[Slice],
        directions: Sequence[Floats],
        shifts: Sequence[Floats],
    ) -> None:
        self._host, self._meaning, self._shape = activations, meaning, activations.host.shape
        self._lowering = Lowering(activations, meaning, directions, shifts)
        self.margins = self._lowering.margins
        self._avoided = set(avoided)
        self._written: dict[str, int] = {}  # channel: time
        self._quietest: dict[int, list[int]] = {}

    def run(self, program: Sequence[Instruction], trials: int) -> Iterator[Trial]:
        """Every instruction gets one trial, and an equal share of the rest."""
        share, time = max(1, trials // len(program)), 0
        self._avoided |= self._pinned(program)
        for index, item in enumerate(progress(program, "placing")):
            places = self._places(item, time, self._latest(program[index:]))
            best = self._best(item, places, share)
            self._require_no_leak(item, best)
            self._host.commit(best.sites, best.place.time, best.later)
            if best.write and item.writes != OUTPUT:
                self._written[item.writes] = best.place.time
                self._lowering.taken.append(best.write.direction.astype(float))
            time = best.place.time  # a later instruction below this one would spoil its fit
            yield best

    def _pinned(self, program: Sequence[Instruction]) -> set[Slice]:
        """Neurons that the source names, which the search must leave for them."""
        pinned: set[Slice] = set()
        for item in (item for item in program if item.op in NEURONS and item.pins.layers):
            assert item.pins.layers
            own = {(item.pins.layers[0], "gate", slot) for slot in item.pins.slots}
            for layer, _, slot in sorted(own & (pinned | self._avoided)):
                raise GraftError(f"neuron {slot} of layer {layer} is already taken", item.where)
            pinned |= own
        return pinned

    def _latest(self, rest: Sequence[Instruction]) -> int:
        """The last layer for the first of `rest` that leaves room for the others."""
        latest, readers = self._shape.layers - 1, set[str]()
        for item in reversed(rest):
            if item.writes in readers:
                latest, readers = latest - 1, set()
            latest = min(latest, item.pins.layers[-1]) if item.pins.layers else latest
            readers |= item.needs
        return max(latest, rest[0].pins.layers[0]) if rest[0].pins.layers else latest

    def _places(self, item: Instruction, now: int, latest: int) -> Iterator[Place]:
        """Late layers first, where an edit has the fewest layers to disturb."""
        earliest = max([now, *(self._written[name] + 1 for name in item.needs)])
        allowed = item.pins.layers or range(self._shape.layers)
        times = [2 * layer + (item.op in NEURONS) for layer in allowed if layer <= latest]
        times = [time for time in reversed(times) if time >= earliest]
        if not times:
            message = f"there is no layer for `{item.id}` after the instructions before it"
            raise GraftError(
                message,
                item.where,
                "list instructions in order of layer, a writer before its readers",
            )
        stride = 1 if item.writes == OUTPUT else max(1, len(times) // (_LAYERS_TRIED + 1))
        by_time = [self._slots(item, time) for time in times[::stride][:_LAYERS_TRIED]]
        # The best layer gets two trials for each one of the others.
        rounds = zip_longest(by_time[0], *by_time)
        return (place for some in rounds for place in some if place)

    def _slots(self, item: Instruction, time: int) -> Iterator[Place]:
        layer = time // 2
        if item.pins.slots or item.op not in (*NEURONS, *VALUES):
            yield Place(time, item.pins.slots)
            return
        ours = {s.slice for s in self._host.sites if s.values.any() or s.kind == "gate"}
        used = self._avoided | ours
        if item.op in NEURONS:
            if layer not in self._quietest:
                loudness = self._host.loudness(layer)
                self._quietest[layer] = np.argsort(loudness, kind="stable").tolist()
            free = [n for n in self._quietest[layer] if (layer, "gate", n) not in used]
        else:
            size, group = self._shape.head_dim, group_of(self._shape, item.pins.head or 0)
            values = self._host.projected(layer, "v")[:, group]
            order = np.argsort(np.abs(values).max(axis=0), kind="stable").tolist()
            free = [n for n in order if (layer, "v", group * size + n) not in used]
        count = NEURONS.get(item.op, 1)
        for first in range(0, len(free) - count + 1, count):
            yield Place(time, tuple(free[first : first + count]))

    def _best(self, item: Instruction, places: Iterator[Place], trials: int) -> Trial:
        best, refusals = None, dict[int, str]()
        for place in islice((p for p in places if p.time not in refusals), trials):
            try:
                trial = self._try(item, place)
            except Unfit as reason:
                refusals[place.time] = f"in layer {place.time // 2}, {reason}"
                continue
            best = trial if best is None or trial.kl < best.kl else best
        if best is None:
            reasons = "; ".join(refusals.values()) or "no slot is free"
            fix = "pin it to other layers with `at:`, raise --trials, or use --placement grow"
            raise GraftError(f"`{item.id}` cannot be placed: {reasons}", item.where, fix)
        return best

    def _try(self, item: Instruction, place: Place) -> Trial:
        host, lowered = self._host, self._lowering.lower(item, place)
        sites = host.sites_for(item.id, place.time // 2, lowered.edits)
        self._require_free(item, sites)
        added, later = host.attempt(sites, place.time)
        error, write = lowered.stray, None
        if item.op in SWITCHES and error > (MAX_STRAY if item.bound is None else item.bound):
            raise Unfit(
                f"it reads {error:.2g} where its flag is off, which disturbs the head [rule 2]"
            )
        if lowered.write is not None:
            error, write = self._judge(item, place.time, lowered.write, added)
        if item.writes == OUTPUT:
            on = np.flatnonzero(self._meaning.values[item.id])
            if set(host.logits(later[-1][on]).argmax(-1).tolist()) != {item.says}:
                raise Unfit("the model does not say its token")
        return Trial(
            place, sites, write, error, *host.worst_kl(later[-1], self._meaning.off_scope), later
        )

    def _judge(
        self, item: Instruction, time: int, unit: Floats, added: Floats
    ) -> tuple[float, Write]:
        """Hold what was written against the instruction's meaning and its regime."""
        wanted, length = self._meaning.values[item.id], float(np.linalg.norm(unit))
        written = added @ unit / length**2
        errors = np.abs(written - wanted) / np.abs(wanted).max()
        bound = DEFAULT_BOUND if item.bound is None else item.bound
        if errors[self._host.first].max() > bound:
            raise Unfit("a text's first token sets it off [rule 6]")
        if errors.max() > bound:
            text = self._shown(int(errors.argmax()))
            raise Unfit(f"it is off by {errors.max():.2g}, over its bound of {bound}, at {text}")
        sizes = (np.abs(written) * length / self._host.view(time).norms)[wanted != 0]
        least, most = (float(f"{size:.2g}") for size in (sizes.min(), sizes.max()))
        direction = (unit / length).astype(np.float32)
        write = Write(item.id, item.writes, time, time, item.regime, (least, most), direction)
        if not write.keeps_regime:
            raise Unfit(
                f"it writes {least} to {most} of the norm, which is not {item.regime} [rule 3]"
            )
        return float(errors.max()), write

    def _require_free(self, item: Instruction, sites: Sequence[Site]) -> None:
        """A cleared slice may be given a use. Any other has one owner, and is added to once."""
        held = {(s.slice, s.mode) for s in self._host.sites if s.values.any()}
        for site in sites:
            is_anothers = site.slice in self._avoided and site.kind not in ("gate", "up", "down")
            if (site.slice, site.mode) in held or (is_anothers and site.mode == SET):
                raise Unfit(
                    f"row or column {site.index} of its {site.kind} matrix is taken [rule 7]"
                )

    def _require_no_leak(self, item: Instruction, trial: Trial) -> None:
        """The build is measured after each instruction, so the first to leak is to blame."""
        if trial.kl > MAX_KL:
            raise GraftError(
                f"the build leaks from `{item.id}` on: its KL is {trial.kl:.2g} at "
                f"{self._shown(trial.worst)}, and the published rule allows {MAX_KL} [rule 1]",
                item.where,
                "pin it to other slots or layers, raise --trials, or use --placement grow",
            )

    def _shown(self, token: int) -> str:
        return repr(self._host.host.checkpoint.vocabulary.decode(self._host.texts[token])[-60:])
