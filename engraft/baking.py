"""Turn a retrofit overlay into a delta that `graftld` links."""

from __future__ import annotations

from engraft.corpora.corpus import other_questions
from engraft.corpora.wordings import CHAT, SPLITS
from engraft.overlay import RETROFIT, Overlay
from graftcore import __version__
from graftcore.contracts import Metric
from graftcore.errors import GraftError
from graftcore.families import ARCH_CLASS
from graftcore.programs import Facts, Scope
from graftio.formats.delta import NAME, Delta
from graftio.formats.sections import Contracts
from graftio.models.vocabulary import Vocabulary
from graftrt.facts.lookup import LOOKUP, with_lookup_measured

WRONG_ALLOWED = 0.1
UNCHANGED_BOUND = 0.9  # of other questions about a subject
_OTHERS = 200


def baked(overlay: Overlay, vocabulary: Vocabulary, name: str) -> Delta:
    if overlay.target.kind != RETROFIT:
        raise GraftError(
            "only a retrofit overlay can be baked; this one replaces rows of the model's own table",
            fix="ship it with `engraft export`",
        )
    if not overlay.corpus.sentences:
        raise GraftError("the overlay holds no facts")
    if not NAME.fullmatch(name):
        fix = "pass --name with up to 64 letters, digits, dots, dashes and underscores"
        raise GraftError(f"a graft cannot be named {name!r}", fix=fix)
    split = next(split for split in reversed(SPLITS) if overlay.corpus.split(split))
    contracts: Contracts = {
        "program": {
            "claim": "the generated text starts with the fact's answer",
            "split": f"the `{split}` sentences of the overlay's corpus, as the delta carries them",
            "metric": Metric.WRONG_SHARE.value,
            "bound": WRONG_ALLOWED,
        },
        "instructions": [
            {
                "id": LOOKUP,
                "op": "LOOKUP",
                "claim": "the circuit fires the rows that the table reads, and no others",
                "metric": "tokens that differ",
                "bound": 0,
            }
        ],
        "cases": [(s.family == CHAT, s.prompt, s.fact.answer) for s in overlay.corpus.split(split)],
    }
    if overlay.target.reading:
        contracts["others"] = {
            "claim": "at least this share of other questions about a subject get the base's answer",
            "bound": UNCHANGED_BOUND,
            "allows_rounding": True,
            "cases": [
                (family == CHAT, prompt)
                for _, family, prompt in other_questions(overlay.corpus, _OTHERS)
            ],
        }
    scope = Scope(tuple(entry.subject for entry in overlay.entries))
    delta = Delta(
        Facts(name, overlay.sha256[:12], scope, overlay.table),
        {"weights_sha256": overlay.target.weights_sha256, "arch_class": ARCH_CLASS},
        {"compiler": f"engraft {__version__}", "overlay": overlay.sha256},
        contracts,
        {"model": overlay.target.model, "program": {}},
    )
    return with_lookup_measured(delta, vocabulary)
