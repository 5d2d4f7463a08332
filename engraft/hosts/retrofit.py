"""A dense chat model as a host: it is given a table that starts at zero."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from engraft.corpora.corpus import Corpus
from engraft.corpora.facts import mention
from engraft.corpora.names import other_cases, shortest, spellings, typed
from engraft.corpora.wordings import TRAIN
from engraft.fit.captured import Captured
from engraft.fit.examples import Lesson, answer_tokens
from engraft.fit.gates import GateFitter
from engraft.fit.lanes import classes, reading_of
from engraft.fit.plain_rows import PlainRows
from engraft.hosts.host import FactHost, sample_of
from engraft.overlay import RETROFIT, Entry, Overlay, Target
from engraft.settings import BY_RELATION, Settings
from graftcore.errors import GraftError
from graftcore.fact_table import MAX_STEPS, FactGate, FactTable
from graftcore.table import Key
from graftio.cli import progress
from graftio.inference.generation import load_base
from graftio.models.checkpoint import Checkpoint
from graftio.models.gguf_model import GgufModel
from graftio.models.host import Host
from graftio.models.vocabulary import Vocabulary, is_word

_DEPTH = 0.7  # of rows for a subject, which the layers above must tell apart by what is asked
_TEMPLATE = "the chat template's own words"
_LAYERS_ABOVE = 1  # rows for a fact


class Retrofit(FactHost):
    kind = RETROFIT

    def __init__(
        self, checkpoint: Checkpoint | GgufModel, device: str = "auto", dtype: str = "float32"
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
        return load_base(self._host, self.dtype, self.device)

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
        target = Target(self.kind, *identity, layer, shape.width, stops, glued, reading)
        if not reading:
            return target
        replies = (
            *(_spoken(vocabulary, word) for word in ("Yes", "No")),
            vocabulary.encode("\n")[-1:],
        )
        if not (opening := vocabulary.thoughts_cut_short):
            return replace(
                target, replies=replies, reply_rows=self._plain_rows(layer).saying(replies)
            )
        rows = self._plain_rows(layer).saying([*replies, opening])[:-1]  # it does not end the turn
        return replace(target, replies=(*replies, opening[:-1]), reply_rows=rows)

    @cached_property
    def _plain_rows(self) -> Callable[[int], PlainRows]:
        """For a layer. The cache is this host's own, so the model is freed with it."""
        return cache(partial(PlainRows, self.model, self.files.vocabulary))

    def untaught(self, corpus: Corpus, todo: Sequence[Lesson], taught: Overlay) -> dict[str, Entry]:
        about, vocabulary = corpus.about(lesson.subject for lesson in todo), self.files.vocabulary
        keys = spellings(about, vocabulary)
        owners = {key: repr(entry.subject) for entry in taught.entries for key in entry.addresses}
        for stop in (
            *taught.target.stops,
            *(taught.target.reading.headers if taught.target.reading else ()),
        ):
            parts = (stop[a:b] for a in range(len(stop)) for b in range(a + 1, len(stop) + 1))
            owners |= dict.fromkeys(parts, _TEMPLATE)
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
        table = replace(taught, entries=(*entries.values(),)).table
        assert isinstance(table, FactTable)
        fitter = GateFitter(vocabulary, table)
        values = _values(about, vocabulary, owners)
        for lesson in progress(todo, "fitting gates"):
            gates = fitter.fit(lesson, values[lesson.subject])
            rows = np.zeros((sum(gate.rows for gate in gates), taught.target.width), np.float32)
            if len(name := _spoken(vocabulary, lesson.subject)) <= MAX_STEPS:
                gates = *gates, FactGate(name)
                rows = np.vstack([rows, self._plain_rows(taught.target.layer).saying([name])])
            entries[lesson.subject] = replace(entries[lesson.subject], rows=rows, gates=gates)
        return entries

    def capture(self, todo: Sequence[Lesson], overlay: Overlay) -> Captured:
        return Captured(self.model, todo, overlay)


def _spoken(vocabulary: Vocabulary, text: str) -> Key:
    return answer_tokens(vocabulary, text) + vocabulary.encode(".") * (text[-1] not in ".!?")


def _values(
    corpus: Corpus, vocabulary: Vocabulary, owners: dict[Key, str]
) -> dict[str, dict[str, tuple[Key, ...]]]:
    """The spellings of each fact's answer. One that could be a word of a question has none."""
    values: dict[str, dict[str, tuple[Key, ...]]] = {}
    wordings = {mention(s.fact.subject).sub("", s.prompt) for s in corpus.split(TRAIN)}
    asking = {*classes(), *(word for text in wordings for word in re.findall(r"\w+", text.lower()))}
    for fact in corpus.facts:
        is_name = len(fact.answer) > 1 and not asking >= {*re.findall(r"\w+", fact.answer.lower())}
        keys = typed(fact.answer, vocabulary, is_answer=True) if is_name else ()
        own = tuple(key for key in keys if owners.get(key) != _TEMPLATE)
        values.setdefault(fact.subject, {})[fact.relation] = own
    return values
