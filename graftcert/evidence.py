"""What a figure can rest on: the proof, the screen, and the whole model, here or on a server."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TypeVar

from graftcert.certificate import Sample
from graftcert.engines.engine import Answering, Engine
from graftcert.engines.server import Server
from graftcert.proof.checker import Proof
from graftcert.proving import proof_against
from graftcert.scoring import contracts
from graftcert.scoring.side_effects import MAX_KL
from graftcert.screen.core import Core
from graftcert.screen.screen import Screen
from graftcert.subjects.subject import Subject
from graftcert.suite import Probe
from graftcore.hashing import digest
from graftcore.programs import GrowProgram

T = TypeVar("T")
SERVER = "server"  # in place of a number format, which a server does not tell
GROWN_KL = 1e-3  # more than rounding comes to in float32
_SHORT = 1500  # characters in a prompt that is worth its time in a sample


class Evidence(ExitStack):
    """Engines stay loaded until it is closed, or another number format is asked for."""

    def __init__(self, subject: Subject, server: Server | None = None, dtype: str = "") -> None:
        super().__init__()
        self.subject, self.server = subject, server
        self.dtype = SERVER if server else dtype or subject.shipped_dtype  # of samples
        self._engines: dict[tuple[str, bool], Engine] = {}

    @cached_property
    def proof(self) -> Proof:
        return proof_against(self.subject.weights, self.subject.base_path, self.subject.record)

    @cached_property
    def screen(self) -> Screen:
        assert self.proof.holds, "without the proof, the core is not all that changed"
        host, record = self.subject.host, self.subject.record
        core = Core(self.subject.weights, host.config, record)
        return Screen(core, host.checkpoint.vocabulary)

    @property
    def whole(self) -> Answering:
        return self.server or self.engine(self.dtype)

    def engine(self, dtype: str, is_base: bool = False) -> Engine:
        if any(loaded != dtype for loaded, _ in self._engines):
            self.close()
        if (dtype, is_base) not in self._engines:
            opened = self.subject.base_engine if is_base else self.subject.engine
            self._engines[dtype, is_base] = self.enter_context(opened(dtype))
            self.callback(self._engines.clear)
        return self._engines[dtype, is_base]

    def lot(self, items: Sequence[T], count: int) -> list[T]:
        """The same each time for one link, and another for the next."""
        rng = random.Random(digest([self.subject.record["programs"], len(items)]))
        return [items[i] for i in sorted(rng.sample(range(len(items)), min(count, len(items))))]

    def sample_silent(self, probes: Sequence[tuple[Probe, int]], count: int, tokens: int) -> Sample:
        short = [probe for probe in probes if len(str(probe[0].content)) < _SHORT]
        chosen = self.lot(short or probes, count)
        ids = [probe.id for probe, _ in chosen]
        if self.server:
            deltas = [d for d in self.subject.deltas if isinstance(d.program, GrowProgram)]
            room = max(map(contracts.room_for, deltas), default=tokens)
            answers = self.server.answer([probe.content for probe, _ in chosen], room)
            is_hosts = all(contracts.fields_in(d, said) is None for d in deltas for said in answers)
            return Sample(dtype=SERVER, probes=ids, largest_kl=None, bound=None, agrees=is_hosts)
        linked, base = (self.engine(self.dtype, is_base) for is_base in (False, True))
        largest = max((c.kl_anywhere for c in linked.compare(base, chosen, tokens)), default=0)
        bound = GROWN_KL if self.dtype == "float32" else MAX_KL
        shown, agrees = float(f"{largest:.3g}"), largest <= bound
        return Sample(dtype=self.dtype, probes=ids, largest_kl=shown, bound=bound, agrees=agrees)
