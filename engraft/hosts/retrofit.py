"""A dense chat model as a host: it is given a table that starts at zero."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from engraft.corpora.corpus import Corpus
from engraft.corpora.names import spellings
from engraft.fit.examples import Example, Lesson
from engraft.fit.settings import Settings
from engraft.hosts.host import FactHost, sample_of
from engraft.overlay import RETROFIT, Entry, Overlay, Target
from graftcore.errors import GraftError
from graftcore.table import NAME, NO_ROW, TRAIL
from graftio.inference.generation import load_model
from graftio.inference.prefix_tree import PrefixTree
from graftio.models.checkpoint import Checkpoint
from graftio.models.host import Host
from graftio.models.vocabulary import is_word

_DEPTH = 0.7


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
        layer = int(_DEPTH * shape.layers) if settings.layer is None else settings.layer
        if not 0 <= layer < shape.layers:
            message = f"{self.name} has no layer {layer}"
            raise GraftError(message, fix=f"use 0 to {shape.layers - 1}")
        stops = sorted(vocabulary.markers.user)
        stops = [s for s in stops if not any(s[i:] in stops for i in range(1, len(s)))]
        glued = np.array([bool(text) and is_word(text[0]) for text in vocabulary.texts])
        glued[[stop[0] for stop in stops if len(stop) == 1]] = True
        identity = self.name, self.weights_sha256, sample_of(self.model)
        return Target(self.kind, *identity, layer, shape.width, tuple(stops), glued)

    def untaught(self, corpus: Corpus, todo: Sequence[Lesson], taught: Overlay) -> dict[str, Entry]:
        keys = spellings(corpus.about(lesson.subject for lesson in todo), self.files.vocabulary)
        owners = {key: repr(entry.subject) for entry in taught.entries for key in entry.addresses}
        for stop in taught.target.stops:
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
        return {subject: Entry(subject, some, zeros) for subject, some in keys.items()}

    def capture(self, todo: Sequence[Lesson], overlay: Overlay) -> Captured:
        return Captured(self.model, todo, overlay)


class Captured:
    """All that the rows cannot change is run once: the layers below, and the tokens before."""

    has_routing = False

    def __init__(self, model: Any, todo: Sequence[Lesson], overlay: Overlay) -> None:
        table, self._model = overlay.table, model
        self._above = range(table.layer, len(model.model.layers))
        self._tree = tree = PrefixTree(model, [e.tokens for x in todo for e in x.examples])
        nodes = range(len(embedded := tree.embed()))
        self._states = tree.keep(range(table.layer), nodes, embedded)
        self._squares = self._states.float().square().mean(1) + model.config.rms_norm_eps
        tree.forget()

        read, self._first = [NO_ROW] * len(nodes), {}
        for tokens, path in tree.paths.items():
            found = table.lookup(tokens)
            firing = (position for position, row in enumerate(found) if row != NO_ROW)
            self._first[tokens] = next(firing, len(tokens) - 1)
            for node, row in zip(path, found, strict=True):
                read[node] = row
        fixed = sorted({n for t, path in tree.paths.items() for n in path[: self._first[t]]})
        tree.keep(self._above, fixed, self._states[fixed])

        numbers = {entry.subject: number for number, entry in enumerate(overlay.entries)}
        own = {x.subject: [2 * numbers[x.subject] + r for r in (NAME, TRAIL)] for x in todo}
        used = sorted({*read, *(row for rows in own.values() for row in rows)} - {NO_ROW})
        local = {row: index for index, row in enumerate(used)}
        self._owned = {subject: [local[row] for row in rows] for subject, rows in own.items()}
        self._read = torch.tensor([local.get(row, NO_ROW) for row in read], device=model.device)
        self.rows = torch.tensor(overlay.rows[used], device=model.device)
        self.base = torch.zeros_like(self.rows)

    def owned(self, lesson: Lesson) -> list[int]:
        return self._owned[lesson.subject]

    def scale(self, lesson: Lesson) -> float:
        return float(self._squares[self._live(lesson.train)].median() ** 1.5)

    def first(self, example: Example) -> int:
        return min(self._first[example.tokens], len(example.prompt) - 1)

    def logits(
        self, scored: Sequence[tuple[Example, int]], rows: torch.Tensor, pinned: bool
    ) -> torch.Tensor:
        nodes = self._live([example for example, _ in scored])
        read, states = self._read[nodes], self._states[nodes]
        added = (
            rows.index_select(0, read.clamp(min=0)) * ((read >= 0) / self._squares[nodes])[:, None]
        )
        states = self._tree.run(self._above, nodes, states + added.to(states.dtype))
        places = {node: place for place, node in enumerate(nodes)}
        wanted = [places[n] for e, start in scored for n in self._tree.paths[e.tokens][start:]]
        chosen = states.index_select(0, torch.tensor(wanted, device=states.device))
        logits: torch.Tensor = self._model.lm_head(self._model.model.norm(chosen))
        return logits

    def _live(self, examples: Sequence[Example]) -> list[int]:
        return sorted({n for e in examples for n in self._tree.paths[e.tokens][self.first(e) :]})
