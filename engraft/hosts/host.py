"""What the descent needs from a model, whether it has a table of its own or is given one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engraft.corpora.corpus import Corpus
from engraft.fit.descent import Stage
from engraft.fit.examples import Lesson
from engraft.overlay import Entry, Overlay, Target
from engraft.settings import Settings
from graftcore.errors import GraftError
from graftio.models.checkpoint import ModelFiles
from graftio.models.gguf_model import GgufModel

_SAMPLED = 4  # values of each parameter


class FactHost(ABC):
    kind: str
    files: ModelFiles | GgufModel
    name: str

    def __init__(self, device: str, dtype: str) -> None:
        if dtype not in ("float32", "bfloat16"):
            raise GraftError(f"engraft cannot run in `{dtype}`", fix="use float32 or bfloat16")
        self.device, self.dtype = device, dtype

    @property
    @abstractmethod
    def model(self) -> Any:
        """The loaded transformers model."""

    @property
    @abstractmethod
    def weights_sha256(self) -> str: ...

    @abstractmethod
    def target(self, settings: Settings) -> Target: ...

    @abstractmethod
    def untaught(self, corpus: Corpus, todo: Sequence[Lesson], taught: Overlay) -> dict[str, Entry]:
        """The rows that each lesson may move, as the unedited model has them."""

    @abstractmethod
    def capture(self, todo: Sequence[Lesson], overlay: Overlay) -> Stage:
        """`overlay` has an entry for every subject, taught or not."""

    def require_fits(self, overlay: Overlay, name: str) -> None:
        target = overlay.target
        if (target.kind, target.weights_sha256) != (self.kind, self.weights_sha256):
            raise GraftError(
                f"it was fitted for another model: {target.model} (weights "
                f"{target.weights_sha256[:12]}), not {self.name} ({self.weights_sha256[:12]})",
                name,
                f"pass --model {target.model}, or fit the facts again",
            )


def sample_of(model: Any) -> NDArray[np.float32]:
    """A few values of each parameter but the n-gram table, which may not be in memory."""
    text_model = model.get_decoder()
    flat = [p.reshape(-1) for n, p in text_model.named_parameters() if "ngram_embedding" not in n]
    values = [
        p[len(p) // 7 :: max(1, len(p) // _SAMPLED)][:_SAMPLED].float().tolist() for p in flat
    ]
    return np.array([value for some in values for value in some], np.float32)


def require_same_model(model: Any, target: Target) -> None:
    """Rounding to another float type passes; a fine-tuned or quantised model does not."""
    sample = sample_of(model)
    if sample.shape != target.sample.shape or not np.allclose(sample, target.sample, 2**-6, 1e-6):
        raise GraftError(
            f"the overlay was fitted for another model, {target.model}",
            fix="load that model, or fit the facts again",
        )
