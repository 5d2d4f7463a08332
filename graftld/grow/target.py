"""What the output's format allows a grown model, and what it charges for."""

from __future__ import annotations

from dataclasses import dataclass
from math import lcm

from graftcore.families import Shape

BLOCK = 32  # GGUF quantises rows in blocks of this many
_ALIGNMENT = 64  # of a width: some engines' kernels need a multiple of their vector size
_THIN_LAYER = 400  # rows that take as long to read as a layer takes to start


@dataclass(frozen=True)
class Target:
    is_gguf: bool = False
    is_thin: bool = False  # each layer has only the heads and neurons that it uses
    block: int = 0  # of the type in which the host is quantised
    is_bytewise: bool = False  # the embedding and new layers are in 8 bits, where that is exact

    def width_step(self, host: Shape) -> int:
        """Llama's config wants a width that the heads divide, which a small host cannot align."""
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
