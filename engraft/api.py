"""What `engraft` does, for Python callers. An overlay may be given as its file's path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from engraft import evaluation, pleo
from engraft.baking import baked
from engraft.corpora import documents
from engraft.corpora.corpus import Corpus, content_of, read_corpus, write_sentences
from engraft.corpora.facts import Fact, contradictions, raise_some
from engraft.corpora.relations import plain, recognise
from engraft.corpora.wordings import CHAT
from engraft.fit import processes
from engraft.fitting import Progress, teach
from engraft.hosts.applying import Applied, apply
from engraft.hosts.host import FactHost
from engraft.hosts.native import Native
from engraft.hosts.native_model import MODEL_TYPES, NativeFiles
from engraft.hosts.retrofit import Retrofit
from engraft.merging import merged
from engraft.overlay import NATIVE, Overlay, read_overlay
from engraft.settings import Settings
from graftcore.errors import GraftError
from graftio import files
from graftio.formats.delta import Delta
from graftio.formats.gguf_record import is_gguf
from graftio.inference.generation import Generator
from graftio.models.checkpoint import Checkpoint, ModelFiles, find_model
from graftio.models.host import open_model

__all__ = [
    "Applied",
    "Corpus",
    "Fact",
    "GraftError",
    "Overlay",
    "Progress",
    "Settings",
    "add",
    "apply",
    "ask",
    "bake",
    "evaluate",
    "export_pleo",
    "facts_in",
    "fit",
    "import_pleo",
    "merge",
    "open_host",
    "read_corpus",
    "read_overlay",
    "remove",
    "write_sentences",
]

Model = str | Path | FactHost
Source = Overlay | str | Path
OnProgress = Callable[[Progress], None]


def open_host(model: Model, device: str = "auto", dtype: str = "float32") -> FactHost:
    """A `qwen4_exp` model is a native host, and a dense chat model gets a retrofit."""
    if isinstance(model, FactHost):
        return model

    processes.take_device()
    if is_gguf(model):
        return Retrofit(open_model(model), device, dtype)

    def opened(folder: Path, name: str) -> FactHost:
        config = ModelFiles(folder, name).config
        if isinstance(config, dict) and config.get("model_type") in MODEL_TYPES:
            return Native(NativeFiles(folder, name), device, dtype)
        return Retrofit(Checkpoint(folder, name), device, dtype)

    return find_model(model, opened)


def facts_in(document: str | Path, model: Model) -> tuple[list[Fact], int]:
    """The facts that a model finds in a document, and how many of its proposals were dropped."""
    passages, host = documents.read_passages(document), open_host(model)
    generator = Generator(host.model, host.files.vocabulary, host.kind != NATIVE)
    return documents.propose(generator, passages)


def fit(
    corpus: Corpus | str | Path,
    model: Model,
    settings: Settings | None = None,
    resume: Path | None = None,
    on_progress: OnProgress = lambda _: None,
) -> Overlay:
    """With `resume`, finished subjects are kept in that file, and a second call goes on from it."""
    corpus = corpus if isinstance(corpus, Corpus) else read_corpus(corpus)
    host, settings = open_host(model), settings or Settings()
    empty = Overlay(host.target(settings), (), Corpus(()), settings)
    return teach(host, empty, corpus, resume, on_progress)


def add(
    overlay: Source,
    corpus: Corpus,
    model: Model | None = None,
    overrule: bool = False,
    resume: Path | None = None,
    on_progress: OnProgress = lambda _: None,
) -> Overlay:
    """Only the subjects of the new facts are fitted, each with all of its facts."""
    overlay, host = _with_host(overlay, model)
    new, known = {f.key: f for f in corpus.facts}, overlay.corpus.about(corpus.subjects)
    if not overrule:
        clashes = [c for f in known.facts if f.key in new for c in contradictions(new[f.key], [f])]
        raise_some([replace(clash, fix="pass --replace to overrule it") for clash in clashes])
    asked = {(s.prompt, s.family == CHAT) for s in corpus.sentences}
    staying = tuple(
        s
        for s in known.sentences
        if s.fact.key not in new and (s.prompt, s.family == CHAT) not in asked
    )
    others = overlay.without(corpus.subjects)
    return teach(host, others, Corpus(staying + corpus.sentences), resume, on_progress)


def remove(
    overlay: Source,
    subject: str,
    relation: str | None = None,
    model: Model | None = None,
    on_progress: OnProgress = lambda _: None,
) -> Overlay:
    """All of a subject's facts, or one. The rest are fitted afresh, so no trace of it stays."""
    source, overlay = overlay, read_overlay(overlay)
    subjects = overlay.corpus.subjects
    matching = [s for s in subjects if s == subject] or [
        s for s in subjects if plain(s) == plain(subject)
    ]
    if not matching:
        raise GraftError(
            f"the overlay holds no fact about {subject!r}", fix="see `engraft inspect`"
        )
    about = overlay.corpus.about(matching[:1])
    leaving = {f.key for f in about.facts if relation is None or _is_called(f, relation)}
    if not leaving:
        fix = f"name one of: {', '.join(fact.relation for fact in about.facts)}"
        raise GraftError(f"the overlay holds no `{relation}` of {matching[0]}", fix=fix)
    rest = Corpus(tuple(s for s in about.sentences if s.fact.key not in leaving))
    if not rest.sentences:
        return overlay.without(matching[:1])
    host = _with_host(source, model)[1]
    return teach(host, overlay.without(matching[:1]), rest, None, on_progress)


def ask(
    overlay: Source,
    questions: Sequence[str],
    model: Model | None = None,
    tokens: int = 32,
    chat: bool = True,
) -> list[str]:
    """Greedy answers. Without `chat`, each question is raw text for the model to continue."""
    overlay, host = _with_host(overlay, model)
    contents = [content_of(CHAT if chat else "", question) for question in questions]
    return [text.strip() for text in evaluation.Examiner(host, overlay).answers(contents, tokens)]


def evaluate(
    overlay: Source, model: Model | None = None, neutral: str | None = None
) -> evaluation.Evaluation:
    """`neutral` is text on which nothing should change; without it, a built-in one."""
    overlay, host = _with_host(overlay, model)
    return evaluation.evaluate(host, overlay, neutral)


def bake(overlay: Source, name: str, model: Model | None = None) -> Delta:
    overlay, host = _with_host(overlay, model)
    return baked(overlay, host.files.vocabulary, name)


def merge(overlays: Sequence[Source]) -> Overlay:
    if not overlays:
        raise GraftError("there is nothing to merge")
    return merged([(_name(o, f"overlay {n}"), read_overlay(o)) for n, o in enumerate(overlays, 1)])


def export_pleo(overlay: Source) -> bytes:
    name, overlay = _name(overlay), read_overlay(overlay)
    if overlay.target.kind != NATIVE:
        message = "a .pleo holds rows of a model's own table, and this overlay is a retrofit"
        raise GraftError(message, name, "ship it with `engraft bake`")
    return pleo.pleo_bytes(overlay.replacements, overlay.target.width)


def import_pleo(path: str | Path, model: Model) -> Overlay:
    """A .pleo does not say which model it is for, so it is taken to be for this one."""
    host, settings = open_host(model), Settings()
    if not isinstance(host, Native):
        message = f"{host.name} has no n-gram table of its own for a .pleo to replace rows of"
        raise GraftError(message, fix="pass a qwen4_exp model")
    rows = pleo.read_pleo(path, host.table.num_embeddings, host.table.embedding_dim)
    values = np.array(list(rows.values()), np.float32).reshape(-1, host.table.embedding_dim)
    entry = replace(host.entry("", list(rows)), rows=values, measured={"epochs": 0})
    return Overlay(host.target(settings), (entry,), Corpus(()), settings)


def _with_host(source: Source, model: Model | None) -> tuple[Overlay, FactHost]:
    overlay = read_overlay(source)
    host = open_host(model or overlay.target.model)
    host.require_fits(overlay, _name(source))
    return overlay, host


def _name(source: Source, otherwise: str = "the overlay") -> str:
    return otherwise if isinstance(source, Overlay) else files.display_name(source)


def _is_called(fact: Fact, relation: str) -> bool:
    known = recognise(relation, fact.answer)
    return fact.relation in (plain(relation), known.name if known else None)
