"""What the commands that fit rows share: reading their input, progress, resuming and writing."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from engraft import summaries
from engraft.corpora.corpus import Corpus, improvised, read_corpus, write_sentences
from engraft.corpora.documents import is_document
from engraft.corpora.names import is_common_word
from engraft.fit import processes
from engraft.overlay import RETROFIT, Overlay
from graftcore.errors import Diagnostic, GraftError
from graftio import cli, kinds, outputs
from graftio.models.vocabulary import Vocabulary

if TYPE_CHECKING:
    from engraft.api import OnProgress
    from engraft.fitting import Progress

_WEAK = 0.6  # of a subject's held-out answers, or of its rows
_NAMES_SHOWN = 5


def tell(message: str, severity: str = "note", fix: str = "") -> None:
    if not processes.rank():
        print(Diagnostic(message, None, fix, severity).render("engraft"), file=sys.stderr)


def note_common_words(corpus: Corpus, vocabulary: Vocabulary) -> None:
    names = [name for own in corpus.names.values() for name in own]
    if common := [name for name in names if is_common_word(name, vocabulary)]:
        tell(f"these are also common words, so as names they need a capital: {_some(common)}")


def corpus_of(path: str, model: str | None, device: str, keep_going: bool = False) -> Corpus:
    """From a corpus, a file of facts or a document."""
    corpus = (
        _from_document(path, model, device) if is_document(path) else read_corpus(path, keep_going)
    )
    unknown = improvised(corpus)
    if unknown and corpus.is_generated:
        tell(
            f"no built-in relation fits {summaries.counted(len(unknown), 'fact')} "
            f"({_some(f.relation for f in unknown)}), so only your own words will ask for "
            "them, and their scores will flatter",
            fix="add rows with other prompts and the same `relation`, or edit the corpus",
        )
    return corpus


def _from_document(path: str, model: str | None, device: str) -> Corpus:
    if model is None:
        raise GraftError("a document needs a model to propose its facts", path, "pass --model")
    from engraft import api

    facts, dropped = api.facts_in(path, api.open_host(model, device))
    if not facts:
        raise GraftError("the model found no fact in it", path, "list the facts in a CSV file")
    tell(
        f"the model proposed {len(facts) + dropped} facts, and {dropped} were dropped as "
        "repeats or as not in their sentences; check the rest against their `source`"
    )
    return write_sentences(facts)


def require_apart(output: Path, inputs: Iterable[str | None]) -> None:
    outputs.require_apart(output, (name for name in inputs if name and Path(name).exists()))


def write_fitted(
    output: Path, fit: Callable[[Path, OnProgress], Overlay], quiet: bool, as_json: bool
) -> None:
    resume, started = output.with_name(output.name + ".resume"), time.monotonic()

    def show(progress: Progress) -> None:
        is_live = sys.stderr.isatty()
        if not quiet and (is_live or not progress.epoch):
            line = f"engraft: {progress.done} of {progress.total} facts, "
            line += f"{time.monotonic() - started:.0f} s" + f", epoch {progress.epoch}" * bool(
                progress.epoch
            )
            end = "\n" if not is_live or progress.done == progress.total else "\x1b[K\r"
            print(line.ljust(50 * is_live), end=end, file=sys.stderr, flush=True)

    if processes.rank():  # the first process writes and reports for all
        fit(resume, lambda _: None)
        return
    try:
        # Entered first, so that a bad output fails at once.
        with outputs.atomic_file(output, kinds.OVERLAY) as scratch:
            overlay = fit(resume, show)
            scratch.write_bytes(overlay.to_bytes())
        resume.unlink(missing_ok=True)
    except GraftError:
        raise
    except BaseException:
        if resume.exists():
            tell(f"finished subjects are kept in {resume}; the same command goes on from there")
        raise
    if unlearned := [e.subject for e in overlay.entries if e.measured.get("learned", 1) < _WEAK]:
        tell(
            f"the answers are not yet learned for {_some(unlearned)}",
            "warning",
            "raise --max-epochs",
        )
    weak = [e.subject for e in overlay.entries if e.measured.get("held_out", 1) < _WEAK]
    if weak:
        message = f"many held-out answers are still wrong for {_some(weak)}"
        is_gated = bool(overlay.target.reading)
        tell(
            message,
            "warning",
            "add prompts with other words" if is_gated else "raise --max-epochs, or lower --keep",
        )
    if overlay.target.kind == RETROFIT and not overlay.target.reading:
        tell("its rows are by subject, so other questions about one may get a taught answer")
    report(output, overlay, as_json)


def report(output: Path, overlay: Overlay, as_json: bool) -> None:
    described = summaries.describe(overlay)
    cli.report(described, summaries.headline(str(output), described), as_json)


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMES_SHOWN
    return ", ".join(map(repr, distinct[:_NAMES_SHOWN])) + f" and {more} more" * (more > 0)
