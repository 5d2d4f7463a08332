"""A dense chat model as a host: it is given a table that starts at zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from engraft.corpora.corpus import Corpus
from engraft.corpora.names import other_cases, shortest, spellings
from engraft.fit.captured import Captured
from engraft.fit.examples import Lesson
from engraft.fit.gates import GateFitter
from engraft.fit.lanes import reading_of
from engraft.hosts.host import FactHost, sample_of
from engraft.overlay import RETROFIT, Entry, Overlay, Target
from engraft.settings import BY_RELATION, Settings
from graftcore.errors import GraftError
from graftcore.fact_table import FactTable
from graftio.cli import progress
from graftio.inference.generation import load_model
from graftio.models.checkpoint import Checkpoint
from graftio.models.host import Host
from graftio.models.vocabulary import is_word

_DEPTH = 0.7  # of rows for a subject, which the layers above must tell apart by what is asked
_LAYERS_ABOVE = 1  # rows for a fact


class Retrofit(FactHost):
    kind = RETROFIT

    def __init__(
        self, checkpoint: Checkpoint, device: str = "auto", dtype: str = "float32"
    ) -> None:
        super().__init__(device, dtype)
        self.files, self._host = checkpoint, Host(checkpoint)
        self.name = self._host.name
        if self._host.record:
            raise GraftError(
                f"{checkpoint.name} already holds grafts, and overlays are for its base",
                fix=f"pass --model {self.name}; then bake the overlay and link it beside them",
            )

    @cached_property
    def model(self) -> Any:
        return load_model(self.files.folder, self.dtype, self.device)

    @property
    def weights_sha256(self) -> str:
        return self._host.weights_sha256

    def target(self, settings: Settings) -> Target:
        shape, vocabulary = self._host.shape, self.files.vocabulary
        reading = reading_of(vocabulary) if settings.keys == BY_RELATION else None
        usual = shape.layers - _LAYERS_ABOVE if reading else int(_DEPTH * shape.layers)
        layer = usual if settings.layer is None else settings.layer
        if not 0 <= layer < shape.layers:
            message = f"{self.name} has no layer {layer}"
            raise GraftError(message, fix=f"use 0 to {shape.layers - 1}")
        stops = shortest(vocabulary.markers.user)
        glued = np.array([bool(text) and is_word(text[0]) for text in vocabulary.texts])
        glued[[stop[0] for stop in stops if len(stop) == 1]] = True
        identity = self.name, self.weights_sha256, sample_of(self.model)
        return Target(self.kind, *identity, layer, shape.width, stops, glued, reading)

    def untaught(self, corpus: Corpus, todo: Sequence[Lesson], taught: Overlay) -> dict[str, Entry]:
        about, vocabulary = corpus.about(lesson.subject for lesson in todo), self.files.vocabulary
        keys = spellings(about, vocabulary)
        owners = {key: repr(entry.subject) for entry in taught.entries for key in entry.addresses}
        for stop in (
            *taught.target.stops,
            *(taught.target.reading.headers if taught.target.reading else ()),
        ):
            parts = (stop[a:b] for a in range(len(stop)) for b in range(a + 1, len(stop) + 1))
            owners |= dict.fromkeys(parts, "the chat template's own words")
        for subject, some in keys.items():
            for key in some:
                if owners.setdefault(key, repr(subject)) != repr(subject):
                    raise GraftError(
                        f"the model cannot tell {subject!r} from {owners[key]}: "
                        f"both are spelt {self.files.vocabulary.decode(key)!r}",
                        next(f.where for f in corpus.facts if f.subject == subject),
                        "spell one subject one way, and give different subjects different names",
                    )
        zeros = np.zeros((2, taught.target.width), np.float32)
        if not taught.target.reading:
            return {subject: Entry(subject, some, zeros) for subject, some in keys.items()}
        # Other letter cases give way to any name that is spelled so itself.
        for subject, some in other_cases(about, vocabulary).items():
            own = (key for key in some if owners.setdefault(key, repr(subject)) == repr(subject))
            keys[subject] = tuple(sorted({*keys[subject], *own}))
        entries = {subject: Entry(subject, some, zeros[:0]) for subject, some in keys.items()}
        table = replace(taught, entries=(*taught.entries, *entries.values())).table
        assert isinstance(table, FactTable)
        fitter = GateFitter(vocabulary, table)
        for lesson in progress(todo, "fitting gates"):
            gates = fitter.fit(lesson)
            rows = np.zeros((sum(gate.rows for gate in gates), taught.target.width), np.float32)
            entries[lesson.subject] = replace(entries[lesson.subject], rows=rows, gates=gates)
        return entries

    def capture(self, todo: Sequence[Lesson], overlay: Overlay) -> Captured:
        return Captured(self.model, todo, overlay)
