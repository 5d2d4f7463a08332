"""A dense model with a group's sentences run as far as the rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from engraft.fit.examples import Example, Lesson
from engraft.overlay import Overlay
from graftcore.table import NO_ROW
from graftio.inference.onednn import use_onednn
from graftio.inference.prefix_tree import PrefixTree


class Captured:
    """All that the rows cannot change is run once: the layers below, and the tokens before."""

    has_routing = False

    def __init__(self, model: Any, todo: Sequence[Lesson], overlay: Overlay) -> None:
        table, self._model = overlay.table, model
        self._above = range(table.layer, len(model.model.layers))
        self._tree = tree = PrefixTree(model, [e.tokens for x in todo for e in x.examples])
        nodes = range(len(embedded := tree.embed()))
        with use_onednn():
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

        ends = accumulate((len(entry.rows) for entry in overlay.entries), initial=0)
        spans = {
            e.subject: range(*pair) for e, pair in zip(overlay.entries, pairwise(ends), strict=True)
        }
        own = {lesson.subject: spans[lesson.subject] for lesson in todo}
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

    def scales(self) -> torch.Tensor:
        """The same for each row alone, from the tokens that read it."""
        is_read = self._read != NO_ROW
        logs = torch.zeros(len(self.rows), device=self.rows.device)
        logs.scatter_reduce_(
            0, self._read[is_read], self._squares[is_read].log(), "mean", include_self=False
        )
        return (1.5 * logs).exp()

    def read(self, scored: Sequence[tuple[Example, int]]) -> torch.Tensor:
        """The row at each position that `logits` gives."""
        return self._read[[n for e, start in scored for n in self._tree.paths[e.tokens][start:]]]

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
