"""A `qwen4_exp` model as a host: some rows of its own table are replaced."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from engraft.corpora.corpus import Corpus
from engraft.corpora.names import spellings
from engraft.fit.examples import Example, Lesson, lessons
from engraft.hosts.host import FactHost, sample_of
from engraft.hosts.native_model import NativeFiles, addressing_of, hashing_in
from engraft.overlay import NATIVE, Entry, Overlay, Target
from engraft.settings import Settings
from graftcore.errors import GraftError
from graftcore.table import Key

_CAPTURED_AT_ONCE = 64


class Native(FactHost):
    kind = NATIVE
    files: NativeFiles

    def __init__(self, files: NativeFiles, device: str = "auto", dtype: str = "float32") -> None:
        super().__init__(device, dtype)
        self.files, self.name = files, files.public_name
        # A model may have several tables, and a .pleo has room for one.
        self.layer = min(files.config.get("text_config", files.config)["ple_layer_ids"]) - 1

    @cached_property
    def model(self) -> Any:
        return self.files.load(self.dtype, self.device)

    @property
    def weights_sha256(self) -> str:
        return self.files.weights_sha256

    @property
    def table(self) -> Any:
        return hashing_in(self.model, self.layer).ngram_embedding

    def target(self, settings: Settings) -> Target:
        if settings.layer not in (None, self.layer):
            raise GraftError(
                f"the table of {self.name} is at layer {self.layer}", fix="drop --layer"
            )
        identity = self.name, self.weights_sha256, sample_of(self.model)
        return Target(self.kind, *identity, self.layer, self.table.embedding_dim)

    def entry(self, subject: str, numbers: Sequence[int]) -> Entry:
        """These rows as the model has them."""
        rows = self.table.read(numbers)
        return Entry(subject, tuple(zip(numbers, checksums(rows), strict=True)), rows.numpy())

    def require_fits(self, overlay: Overlay, name: str) -> None:
        super().require_fits(overlay, name)
        require_same_rows(self.table, overlay)

    def untaught(self, corpus: Corpus, todo: Sequence[Lesson], taught: Overlay) -> dict[str, Entry]:
        """The budget goes to the rows that a name is read by most often, and no other subject."""
        vocabulary, addressing = (
            self.files.vocabulary,
            addressing_of(hashing_in(self.model, self.layer)),
        )
        readers = Counter(
            row
            for lesson in [*lessons(taught.corpus, vocabulary, taught.target), *todo]
            for row in {
                r for e in lesson.examples for r in addressing.rows(e.tokens).ravel().tolist()
            }
        )
        keys, entries = spellings(corpus, vocabulary), {}
        for lesson in todo:
            reads = Counter(
                int(rows[position, head])
                for example in lesson.train
                for rows in [addressing.rows(example.tokens)]
                for position, head in _naming(example, keys[lesson.subject], addressing.orders)
            )
            own = [r for r, _ in reads.most_common() if readers[r] == 1]
            own = [row for row in own if row not in taught.replacements]
            if not own:
                raise GraftError(
                    f"every row that {lesson.subject!r} reads is read by another subject too",
                    next(fact.where for fact in corpus.facts if fact.subject == lesson.subject),
                    "give it a longer name",
                )
            facts = len({example.relation for example in lesson.train})
            budget = sorted(own[: taught.settings.rows_per_fact * facts])
            entries[lesson.subject] = self.entry(lesson.subject, budget)
        return entries

    def capture(self, todo: Sequence[Lesson], overlay: Overlay) -> Captured:
        return Captured(self.model, todo, overlay)


def _naming(example: Example, keys: Sequence[Key], orders: list[int]) -> Iterator[tuple[int, int]]:
    """(position, head) of each n-gram that holds a name's last token, or two of its tokens."""
    tokens = example.tokens
    for last in range(len(example.prompt)):
        for key in (key for key in keys if tokens[: last + 1][-len(key) :] == key):
            for head, order in enumerate(orders):
                first = min(last, last - len(key) + 2)
                yield from (
                    (p, head) for p in range(min(last + order, len(tokens)) - 1, first - 1, -1)
                )


def checksums(rows: torch.Tensor) -> list[int]:
    """In bfloat16, so that it does not matter in which type the model was loaded."""
    return [zlib.crc32(row.tobytes()) for row in rows.detach().bfloat16().float().cpu().numpy()]


def require_same_rows(table: Any, overlay: Overlay) -> None:
    addresses = [address for entry in overlay.entries for address in entry.addresses]
    numbers = torch.tensor([number for number, _ in addresses], dtype=torch.long)
    inside = bool(((numbers >= 0) & (numbers < table.num_embeddings)).all())
    if not inside or checksums(table(numbers.to(table.weight.device))) != [c for _, c in addresses]:
        raise GraftError(
            f"the overlay was fitted for another n-gram table, that of {overlay.target.model}",
            fix="use that model, with no other overlay on these rows",
        )


def replace_rows(numbers: torch.Tensor, rows: torch.Tensor, _: Any, inputs: Any, read: Any) -> Any:
    """A forward hook for the table. `numbers` is sorted."""
    places = torch.searchsorted(numbers, inputs[0].contiguous()).clamp(max=len(numbers) - 1)
    replaced = torch.nn.functional.embedding(places, rows.to(read.dtype))
    return torch.where((numbers[places] == inputs[0])[..., None], replaced, read)


class Captured:
    """The experts that the unedited model picks for each sentence, so that they can be pinned."""

    has_routing = True

    def __init__(self, model: Any, todo: Sequence[Lesson], overlay: Overlay) -> None:
        hashing = hashing_in(model, overlay.target.layer)
        self._model, self._table = model, hashing.ngram_embedding
        self._routers = [layer.mlp.gate for layer in model.model.layers]
        entries = {entry.subject: entry for entry in overlay.entries}
        own = {x.subject: [number for number, _ in entries[x.subject].addresses] for x in todo}
        examples, addressing = [e for x in todo for e in x.examples], addressing_of(hashing)
        read = {example: addressing.rows(example.tokens).tolist() for example in examples}
        used = {row for rows in read.values() for heads in rows for row in heads}
        numbers = sorted(used & overlay.replacements.keys())
        local = {number: index for index, number in enumerate(numbers)}
        self._owned = {subject: [local[n] for n in some] for subject, some in own.items()}
        self._first = {
            example: next((p for p, heads in enumerate(rows) if local.keys() & heads), len(rows))
            for example, rows in read.items()
        }
        self._numbers = torch.tensor(numbers, device=model.device)
        self.base = self._table.read(numbers).to(model.device)
        self.rows = torch.stack([torch.tensor(overlay.replacements[n]) for n in numbers]).to(
            self.base
        )
        self._experts: dict[Example, torch.Tensor] = {}  # [tokens, layers, experts per token]
        for start in range(0, len(examples), _CAPTURED_AT_ONCE):
            self._record(examples[start : start + _CAPTURED_AT_ONCE])

    def owned(self, lesson: Lesson) -> list[int]:
        return self._owned[lesson.subject]

    def scale(self, lesson: Lesson) -> float:
        return float(self.base[self.owned(lesson)].square().mean().sqrt()) or 1.0

    def first(self, example: Example) -> int:
        return min(self._first[example], len(example.prompt) - 1)

    def logits(
        self, scored: Sequence[tuple[Example, int]], rows: torch.Tensor, pinned: bool
    ) -> torch.Tensor:
        examples = [example for example, _ in scored]
        with ExitStack() as hooks:
            replace = partial(replace_rows, self._numbers, rows)
            hooks.enter_context(self._table.register_forward_hook(replace))
            experts = pad_sequence([self._experts[e] for e in examples], batch_first=True)
            for layer, router in enumerate(self._routers if pinned else ()):
                pin = partial(_pinned, experts[:, :, layer].flatten(0, 1))
                hooks.enter_context(router.register_forward_hook(pin))
            states = self._forward(examples)
        chosen = [states[row, start : len(e.tokens)] for row, (e, start) in enumerate(scored)]
        logits: torch.Tensor = self._model.lm_head(torch.cat(chosen))
        return logits

    @torch.no_grad()
    def _record(self, examples: Sequence[Example]) -> None:
        picked: list[torch.Tensor] = []
        with ExitStack() as hooks:
            for router in self._routers:
                hooks.enter_context(router.register_forward_hook(lambda *a: picked.append(a[2][2])))
            shape = self._forward(examples).shape[:2]
        experts = torch.stack(picked, dim=1).unflatten(0, shape)
        self._experts |= {e: experts[row, : len(e.tokens)] for row, e in enumerate(examples)}

    def _forward(self, examples: Sequence[Example]) -> torch.Tensor:
        """Padding goes after the text, where no token of it can see it."""
        tokens = pad_sequence([torch.tensor(e.tokens) for e in examples], batch_first=True)
        output = self._model.model(tokens.to(self._model.device), use_cache=False)
        states: torch.Tensor = output.last_hidden_state
        return states


def _pinned(experts: torch.Tensor, router: Any, _: Any, routed: Any) -> Any:
    """A forward hook for a router: its own weights, for the experts that it picked before."""
    logits = routed[0]
    weights = logits.float().softmax(-1).gather(1, experts)
    if router.norm_topk_prob:
        weights = weights / weights.sum(-1, keepdim=True)
    return logits, weights.to(logits.dtype), experts
