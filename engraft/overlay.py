"""The `.overlay` file: the rows of each subject, the model that they are for, and the corpus."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engraft.corpora.corpus import Corpus, Sentence
from engraft.corpora.facts import Fact
from engraft.settings import BY_SUBJECT, Settings
from graftcore.fact_reading import Reading
from graftcore.fact_table import OPENING, FactGate, FactTable
from graftcore.table import Key, SubjectTable
from graftio import files, kinds, outputs
from graftio.formats import fact_tables
from graftio.formats.container import Arrays, Format, Manifest, content_digest, frozen, pack
from graftio.formats.programs import encode_table
from graftio.models.vocabulary import Chat, Tokens, Vocabulary

OVERLAY_VERSION = 1
GATED_VERSION = 2  # with rows for each fact, aliases or prompts for locality
CLOSED_VERSION = 3  # with gates that know classes of word
MAX_OVERLAY_BYTES = 2**30
RETROFIT, NATIVE = "retrofit", "native"
_LATER = "aliases", "locality", "portability"
_FIT = "make one with `engraft fit`"
_FORMAT = Format("overlay", "overlay", CLOSED_VERSION, _FIT, "fit it again")


@dataclass(frozen=True, eq=False)
class Entry:
    """One subject's rows. Rows that were imported have no subject."""

    subject: str
    # Retrofit: the spellings of its name. Native: for each row, its number and a checksum of
    # the row that it replaces.
    addresses: tuple[Key, ...]
    rows: NDArray[np.float32]  # [rows, width]
    measured: dict[str, float] = field(default_factory=dict)
    gates: tuple[FactGate, ...] = ()  # one for each fact, if the table has rows for each


@dataclass(frozen=True, eq=False)
class Target:
    """The model that an overlay is for, and where in it the rows go."""

    kind: str
    model: str
    weights_sha256: str
    sample: NDArray[np.float32]  # a few values of each parameter, to know the model once loaded
    layer: int
    width: int
    stops: tuple[Key, ...] = ()  # retrofit only, like `glued`; see `SubjectTable`
    glued: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    reading: Reading | None = None  # if the table has rows for each fact
    replies: tuple[Key, ...] = ()  # that all subjects share, such as "Yes."
    reply_rows: NDArray[np.float32] | None = None

    def prompter(self, vocabulary: Vocabulary) -> Callable[[Chat | str], Tokens]:
        """Gives the tokens straight after which the rows say an answer."""
        return vocabulary.past_thoughts if self.replies[OPENING:] else vocabulary.tokens


@dataclass(frozen=True, eq=False)
class Overlay:
    target: Target
    entries: tuple[Entry, ...]
    corpus: Corpus
    settings: Settings

    @cached_property
    def table(self) -> SubjectTable | FactTable:
        """A retrofit's rows, with their addressing."""
        target, keys = self.target, tuple(entry.addresses for entry in self.entries)
        if target.reading:
            gates = tuple(entry.gates for entry in self.entries)
            rest = self.rows, target.stops, target.reading, target.replies
            return FactTable(target.layer, keys, gates, *rest)
        rows = self.rows.reshape(-1, 2, target.width)
        return SubjectTable(target.layer, keys, rows, target.stops, target.glued)

    @cached_property
    def rows(self) -> NDArray[np.float32]:
        none = np.zeros((0, self.target.width), np.float32)
        shared = none if self.target.reply_rows is None else self.target.reply_rows
        return np.concatenate([*(entry.rows for entry in self.entries), shared])

    @cached_property
    def replacements(self) -> dict[int, NDArray[np.float32]]:
        """A native overlay's rows, by their numbers."""
        numbers = [address[0] for entry in self.entries for address in entry.addresses]
        return dict(zip(numbers, self.rows, strict=True))

    def without(self, subjects: Iterable[str]) -> Overlay:
        leaving = set(subjects)
        entries = tuple(entry for entry in self.entries if entry.subject not in leaving)
        corpus = self.corpus.about(set(self.corpus.subjects) - leaving)
        return replace(self, entries=entries, corpus=corpus)

    @cached_property
    def sha256(self) -> str:
        return content_digest(*self._contents)

    def to_bytes(self) -> bytes:
        measured = {"model": self.target.model, "subjects": [e.measured for e in self.entries]}
        return pack(*self._contents, measured)

    def write(self, path: Path) -> None:
        with outputs.atomic_file(path, kinds.OVERLAY) as scratch:
            scratch.write_bytes(self.to_bytes())

    @cached_property
    def _contents(self) -> tuple[Manifest, Arrays]:
        target = self.target
        if target.kind == RETROFIT:
            addressing, arrays = encode_table(self.table)
        else:
            addresses = [address for entry in self.entries for address in entry.addresses]
            addressing = {"layer": target.layer, "counts": [len(e.rows) for e in self.entries]}
            arrays = {"rows": self.rows, "addresses": np.array(addresses, "<i8").reshape(-1, 2)}
        facts: dict[tuple[str, str], dict[str, Any]] = {}
        for sentence in self.corpus.sentences:
            fact = sentence.fact
            cells = {
                k: getattr(fact, k) for k in ("subject", "relation", "answer", "old", "source")
            }
            later = {k: getattr(fact, k) for k in _LATER if getattr(fact, k)}
            written = facts.setdefault(fact.key, cells | later | {"sentences": []})
            written["sentences"].append([sentence.split, sentence.family, sentence.prompt])
        is_later = target.reading or any(key in fact for fact in facts.values() for key in _LATER)
        settings = {
            k: value for k, value in asdict(self.settings).items() if is_later or k != "keys"
        }
        manifest = {
            "overlay": CLOSED_VERSION
            if target.replies
            else GATED_VERSION
            if is_later
            else OVERLAY_VERSION,
            "kind": target.kind,
            "target": {"weights_sha256": target.weights_sha256},
            "addressing": addressing,
            "subjects": [entry.subject for entry in self.entries],
            "facts": list(facts.values()),
            "settings": settings,
        }
        return manifest, arrays | {"sample": target.sample}


def read_overlay(path: str | Path | Overlay) -> Overlay:
    if isinstance(path, Overlay):
        return path
    data = files.read_bytes(path, MAX_OVERLAY_BYTES)
    return _FORMAT.unpack(data, files.display_name(path), _decode)


def _decode(manifest: Manifest, arrays: Arrays) -> Overlay:
    addressing, rows, measured = manifest["addressing"], arrays["rows"], manifest["measured"]
    identity = measured["model"], manifest["target"]["weights_sha256"], arrays["sample"]
    target = Target(manifest["kind"], *identity, addressing["layer"], rows.shape[-1])
    gates: Sequence[tuple[FactGate, ...]] = [()] * len(manifest["subjects"])
    if "answers" in addressing:
        gated = fact_tables.decode(addressing, arrays)
        target = replace(target, stops=gated.stops, glued=gated.glued, reading=gated.reading)
        ends = np.cumsum([sum(gate.rows for gate in own) for own in gated.gates], dtype=int)
        addresses, gates, (*blocks, shared) = list(gated.keys), gated.gates, np.split(rows, ends)
        target = replace(target, replies=gated.replies, reply_rows=shared)
    elif target.kind == RETROFIT:
        table = SubjectTable.decode(addressing, arrays)
        target = replace(target, stops=table.stops, glued=table.glued)
        addresses, blocks = list(table.keys), list(table.rows)
    else:
        ends = np.cumsum(addressing["counts"], dtype=int)
        sizes = {len(rows), len(arrays["addresses"]), sum(addressing["counts"])}
        if len(sizes) > 1 or rows.ndim != 2 or not np.isfinite(rows).all():
            raise ValueError("its rows are not finite, or do not match their numbers")
        blocks = np.split(rows, ends)[:-1]
        numbered = np.split(arrays["addresses"].reshape(-1, 2), ends)[:-1]
        addresses = [tuple(map(tuple, part.tolist())) for part in numbered]
    parts = zip(manifest["subjects"], addresses, blocks, measured["subjects"], gates, strict=True)
    sentences = []
    for cells in manifest["facts"]:
        fact = Fact(**frozen({key: value for key, value in cells.items() if key != "sentences"}))
        sentences += [Sentence(fact, *sentence) for sentence in cells["sentences"]]
    if not {sentence.fact.subject for sentence in sentences} <= set(manifest["subjects"]):
        raise ValueError("a subject has no rows")
    entries = tuple(Entry(*part) for part in parts)
    settings = Settings(**{"keys": BY_SUBJECT} | manifest["settings"])
    return Overlay(target, entries, Corpus(tuple(sentences)), settings)
