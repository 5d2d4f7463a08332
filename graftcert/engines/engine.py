"""What the certifier needs from whatever runs a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from graftcert.suite import Probe
from graftio.models.vocabulary import Chat


@dataclass(frozen=True)
class Comparison:
    """One probe on the base and on the linked model. KL is from the base, in nats."""

    kl: float  # at the prompt's last token, as published
    kl_anywhere: float  # the largest at any position measured
    positions: int
    lead: float  # of the base's top token over its second, at the prompt's last token
    flipped: bool  # the top token there changed
    changed: bool  # the greedy answer changed
    base_answer: str
    answer: str


class Answering(Protocol):
    def answer(self, chats: Sequence[Chat | str], tokens: int) -> list[str]:
        """Greedy answers of at most `tokens` tokens. A string is text with no template."""


class Engine(Answering, Protocol):
    positions: str  # which positions `compare` measures

    def compare(
        self, base: Self, probes: Sequence[tuple[Probe, int]], tokens: int
    ) -> list[Comparison]:
        """Each probe comes with the number of its first turns that are not to be measured."""
