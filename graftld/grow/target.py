"""What the output's format allows a grown model, and what it charges for."""

from __future__ import annotations

from dataclasses import dataclass
from math import lcm

from graftcore.families import Architecture, Shape
from graftld.grow.exact_blocks import REACH

BLOCK = 32  # GGUF quantises rows in blocks of this many
_ALIGNMENT = 64  # of a width: some engines' kernels need a multiple of their vector size
_THIN_LAYER = 400  # rows that take as long to read as a layer takes to start


@dataclass(frozen=True)
class Target:
    gguf: Architecture | None = None
    block: int = 0  # of the type in which the host is quantised
    table_type: str | None = None  # of a quantised embedding, which must hold its new columns

    @property
    def is_gguf(self) -> bool:
        return self.gguf is not None

    @property
    def is_thin(self) -> bool:
        """Whether each layer has only the heads and neurons that it uses."""
        return bool(self.gguf and self.gguf.is_thin)

    @property
    def is_bytewise(self) -> bool:
        """Whether the new layers are in 8 bits, where that is exact."""
        return self.table_type is not None

    def rounds_embedding(self, host: Shape) -> bool:
        """Whether an engine multiplies it by the root of the width in 16 bits."""
        return host.family.scaled_embedding and not self.is_gguf

    def table_base(self, host: Shape) -> int | None:
        """Only whole numbers that are smaller than this come exactly out of the embedding."""
        return 2 if self.rounds_embedding(host) else REACH.get(self.table_type or "")

    def period(self, host: Shape) -> int:
        """The host's layers may move only by a multiple of this."""
        return host.family.cycle.length if self.is_gguf and host.family.cycle else 1

    def can_attend(self, host: Shape, layer: int) -> bool:
        """Whether a new layer of this number has the positions and the window that it needs."""
        if not (self.is_gguf and (cycle := host.family.cycle)):
            return True
        return bool(cycle.values(layer + 1)[-1] == host.new_layer[cycle.key])

    def adds_heads(self, host: Shape) -> bool:
        return host.family.heads_fill_width and not self.is_thin

    def width_step(self, host: Shape) -> int:
        """Llama's config wants a width that the heads divide, which a small host cannot align."""
        if self.adds_heads(host):
            return lcm(max(_ALIGNMENT, self.block), host.head_dim * host.heads // host.kv_heads)
        if self.is_gguf or not (host.family.width_by_heads or host.family.grows_as_llama):
            return max(_ALIGNMENT, self.block)
        step = lcm(_ALIGNMENT, host.heads)
        return step if step <= max(_ALIGNMENT, host.width // 8) else lcm(8, host.heads)

    def price(self, host: Shape, layers: int, width: int, neurons: int) -> int:
        """In weights, for so many new layers with so many neurons in all."""
        layer = 3 * host.neurons + 2 * host.head_dim * (host.heads + host.kv_heads)
        own = host.layers * layer + host.vocabulary * (1 if host.tied else 2)
        return width * (
            own + (layers * _THIN_LAYER + 3 * neurons if self.is_thin else layers * layer)
        )


CHECKPOINT = Target()
