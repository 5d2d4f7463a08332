"""Choose the architecture of llama.cpp that a link is written in, or say why there is none."""

from __future__ import annotations

from graftcore.errors import GraftError
from graftcore.families import NO_GGUF, Architecture, Role
from graftio.formats.link_record import GgufOptions
from graftio.models.gguf_model import GgufModel
from graftio.models.host import Host
from graftld.grow.exact_blocks import REACH, block_of
from graftld.grow.target import BLOCK, Target
from graftld.writers.gguf_types import QUANTS

_A_FOLDER = "write a folder, and run that in another engine"


def target_for(host: Host, options: GgufOptions) -> Target:
    family, quant = host.shape.family, options["quant"]
    if family.gguf is None:
        message = f"{host.name} cannot be written as GGUF: {NO_GGUF[family.no_gguf]}"
        raise GraftError(message, fix=_A_FOLDER)
    _require_expressible(host)
    thin = family.thin_gguf if not options["uniform"] else None
    architecture = thin if thin and _fits(host, thin, options) else family.gguf
    if isinstance(host.checkpoint, GgufModel):
        return Target(architecture, *_own_types(host, options))
    if quant and host.shape.width % BLOCK:
        message = f"{host.name} is {host.shape.width} wide, and {quant} needs a multiple of {BLOCK}"
        raise GraftError(message)
    block = block_of(QUANTS[quant].name) if quant else 0
    return Target(architecture, block, "Q8_0" if quant and not options["wide"] else None)


def _require_expressible(host: Host) -> None:
    shape, cycle = host.shape, host.shape.family.cycle
    if cycle and list(shape.layer_lists[cycle.key]) != cycle.values(shape.layers):
        what = f"`{cycle.key}` that do not repeat every {cycle.length} layers"
    elif shape.score_divisor != shape.head_dim:
        what = "attention that is not scaled by the size of its heads, once it has more layers"
    else:
        return
    raise GraftError(f"llama.cpp cannot run {host.name}, with its {what}", fix=_A_FOLDER)


def _fits(host: Host, thin: Architecture, options: GgufOptions) -> bool:
    shape, tensors = host.shape, host.tensors
    has_one_table = shape.tied and not (options["quant"] and options["wide"])
    if 2 * len(shape.frequencies) != shape.head_dim or (thin.is_tied and not has_one_table):
        return False
    if thin.naming.fuses:
        types = ({tensors[Role(k, n).name()].dtype for k in "qkv"} for n in range(shape.layers))
        return not host.config.get("attention_bias") and all(len(own) == 1 for own in types)
    return not any(name.startswith("rope_factors") for name in tensors)


def _own_types(host: Host, options: GgufOptions) -> tuple[int, str | None]:
    """Of a GGUF host: the largest block in rows that grow, and a quantised embedding's type."""
    if options["quant"] or options["wide"]:
        message = "a GGUF host keeps its own types, so --quant and --wide do not apply"
        raise GraftError(message, fix="for another type, run llama-quantize before you link")
    quantised = {name: t.dtype for name, t in host.tensors.items() if t.is_quantised}
    for role in (Role("embedding"), Role("head")):
        if quantised.get(role.name(), "Q8_0") not in REACH:
            raise GraftError(
                f"{role.name('gguf')} is {quantised[role.name()]}, which cannot hold new columns "
                "exactly",
                host.checkpoint.name,
                "quantise it with --token-embedding-type q4_k --output-tensor-type q6_k",
            )
    widened = (
        t for t in host.tensors.values() if t.is_quantised and t.shape[-1] == host.shape.width
    )
    block = max((block_of(tensor.dtype) for tensor in widened), default=0)
    return block, quantised.get(Role("embedding").name())
