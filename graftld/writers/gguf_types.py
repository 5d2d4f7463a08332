"""Which of GGUF's types each matrix gets."""

from __future__ import annotations

from gguf import GGMLQuantizationType as Type

from graftcore.families import Role, Shape
from graftld.grow.exact_blocks import block_of

QUANTS = {
    "q8_0": Type.Q8_0,
    "q6_k": Type.Q6_K,
    "q5_k_m": Type.Q5_K,
    "q5_k_s": Type.Q5_K,
    "q5_0": Type.Q5_0,
    "q4_k_m": Type.Q4_K,
    "q4_k_s": Type.Q4_K,
    "q4_1": Type.Q4_1,
    "q4_0": Type.Q4_0,
}
_IN_SMALL_BLOCKS = {Type.Q4_K: Type.Q5_0, Type.Q5_K: Type.Q5_1, Type.Q6_K: Type.Q8_0}


class Mix:
    """The host's matrices, in the mix that llama.cpp means by each name."""

    def __init__(self, host: Shape, quant: str | None) -> None:
        self._host, self._quant = host, quant

    def type_of(self, kind: str, layer: int) -> Type | None:
        """None if it is not quantised. The width is padded to whole blocks, and no other size."""
        if not self._quant:
            return None
        wanted, length = self._wanted(self._quant, kind, layer), self._row_length(kind)
        options = (wanted, _IN_SMALL_BLOCKS.get(wanted, wanted))
        return next((own for own in options if not length % block_of(own.name)), None)

    def notes(self) -> list[str]:
        """For each kind of matrix that cannot have its type."""
        notes = []
        for kind in ("o", "down") if self._quant else ():
            block = block_of(QUANTS[self._quant or ""].name)
            if (length := self._row_length(kind)) % block:
                types = (self.type_of(kind, layer) for layer in range(self._host.layers))
                used = " or ".join(sorted({t.name.lower() if t else "unquantised" for t in types}))
                name = Role(kind, 0).name("gguf").split(".")[2]
                notes.append(
                    f"the host's {name} matrices have rows of {length}, and {self._quant} needs "
                    f"a multiple of {block}, so they are {used}"
                )
        return notes

    def _row_length(self, kind: str) -> int:
        return self._host.dimensions(Role(kind, 0))[1] if kind in ("o", "down") else 0

    def _wanted(self, quant: str, kind: str, layer: int) -> Type:
        plain, layers = QUANTS[quant], self._host.layers
        family = self._host.family
        is_fused = any(own and own.naming.fuses for own in (family.gguf, family.thin_gguf))
        if is_fused and kind in ("q", "k", "v"):  # one matrix has one type
            return {"q4_k_m": Type.Q5_K, "q5_k_m": Type.Q6_K}.get(quant, plain)
        if kind not in ("v", "down"):
            return plain
        if quant == "q4_k_s" and layer < (4 if kind == "v" else layers // 8):
            return Type.Q5_K
        is_outer = not layers // 8 <= layer < 7 * layers // 8
        has_more = quant.endswith("_m") and (is_outer or (layer - layers // 8) % 3 == 2)
        return Type.Q6_K if has_more else plain
