"""The conditions on the tensors. `docs/internals/theorem.md` says what follows from them.

The host's columns are the first of the residual stream, as many as the base has. A *front* layer
stands before all of the host's, and an *inner* layer is any other new one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import sqrt

import numpy as np

from graftcert.proof import gguf_settings, settings
from graftcert.proof.restating import restated
from graftcert.proof.settings import ROUNDING
from graftcert.proof.weights import PLAIN, Array, Key, Refuted, Tensor, Weights
from graftcore.families import HEAD_NORMS, MLP_KINDS, POST_NORMS, RESIDUAL_NORMS

_MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError, NotImplementedError)
_WRITERS = ("o", "down")


@dataclass(frozen=True)
class Proof:
    problem: str | None  # the first condition that fails
    tensors: int = 0
    core_weights: int = 0  # of the new layers, not counting zeros
    quantised: tuple[str, ...] = ()  # types in which the base's matrices are rounded
    has_two_eps: bool = False  # norms of heads and of the stream share one, and each wants its own

    @property
    def holds(self) -> bool:
        return self.problem is None

    @property
    def rounding(self) -> str:
        types = f", and its matrices as gguf rounds them to {' or '.join(self.quantised)}"
        eps = " (some with another eps)" * self.has_two_eps
        return f"the base's norms to 1 part in 2^23{eps}" + types * bool(self.quantised)

    def to_json(self) -> dict[str, object]:
        figures = {
            "tensors": self.tensors,
            "core_weights": self.core_weights,
            "rounding": self.rounding,
        }
        return {"holds": self.holds, "problem": self.problem} | (figures if self.holds else {})


def prove(
    linked: Weights,
    base: Weights,
    hosts: Sequence[int],
    progress: Callable[[list[Key]], Iterable[Key]] = iter,
) -> Proof:
    """`hosts` says where each of the base's layers is. It is a hint: a wrong one proves nothing."""
    if problem := prove_settings(linked, base, hosts):
        return Proof(problem)
    try:
        base = restated(base, linked)
        width, core, types = base[Key("embedding")].shape[1], 0, set()
        made = [] if base.is_gguf else gguf_settings.frequency_keys(linked)  # from the config
        for key in progress([key for key in linked.tensors if key not in made]):
            if key.layer is None or key.layer in hosts:
                original = key._replace(layer=None if key.layer is None else hosts.index(key.layer))
                _check_hosts(linked, base, key, original)
                if original in base.tensors or key == Key("head"):
                    types |= {linked[key].type} - {base[original].type}
            else:
                core += _check_new(linked[key], key, base, width, key.layer < hosts[0])
    except Refuted as refusal:
        return Proof(str(refusal))
    except _MALFORMED as error:
        return Proof(f"its shapes are not those of a link ({error!r})")
    quantised = tuple(sorted(types - set(PLAIN)))
    return Proof(None, len(linked.tensors), core, quantised, base.family.qk_norm)


def prove_settings(linked: Weights, base: Weights, hosts: Sequence[int]) -> str | None:
    """The first fault in all but the values of the tensors. Edits in place must pass this too."""
    try:
        base = restated(base, linked)
        _check_outline(linked, base, hosts)
        check = gguf_settings.check if linked.is_gguf else settings.check_folder
        check(linked, base, hosts)
    except Refuted as refusal:
        return str(refusal)
    except _MALFORMED as error:
        return f"its settings or shapes are not those of a link ({error!r})"
    return None


def _check_outline(linked: Weights, base: Weights, hosts: Sequence[int]) -> None:
    """A loader makes up a tensor that is missing."""
    kinds = base.family.layer_kinds
    for name, value in base.family.requires.items():
        settings.require(f"the base's {name}", base.settings.get(name) or value, value)
    if not linked.is_whole:
        raise Refuted("it holds more than a text model, and a loader might run the rest")
    if base.is_gguf and not linked.is_gguf:
        raise Refuted("a folder is no link of a GGUF file")
    if len(hosts) != base.layers or list(hosts) != sorted({*hosts} & {*range(linked.layers)}):
        raise Refuted(f"the link record does not place the base's {base.layers} layers in order")
    # In `deci`, a layer with no heads has no attention. The settings are checked against this.
    attending = {key.layer for key in linked.tensors if key.kind not in MLP_KINDS}
    may_lack = linked.architecture and linked.architecture.is_thin
    headless = {*range(linked.layers)} - attending if may_lack else set()
    for key in base.tensors:
        if key.layer is None and base.is_gguf:
            _ = linked[key]
        elif key.layer is not None and (key.kind in kinds or linked.is_gguf == base.is_gguf):
            _ = linked[key._replace(layer=hosts[key.layer])]
    parts = {(kind, "weight") for kind in kinds}
    parts |= {(key.kind, key.part) for key in base.tensors if key.kind in kinds}
    for layer, (kind, part) in product({*range(linked.layers)} - {*hosts}, sorted(parts)):
        if kind in MLP_KINDS or layer not in headless:
            _ = linked[Key(kind, layer, part)]
    is_tied = settings.is_tied(base)
    if not is_tied and Key("head") not in linked.tensors:
        raise Refuted("the output matrix is missing")
    width = linked[Key("embedding")].shape[1]
    for kind in ("head", "final_norm"):
        if linked[Key(kind)].shape[-1] != width:
            raise Refuted(f"{linked[Key(kind)].name} is not as wide as the embedding")
    if is_tied and not linked.is_gguf and Key("head") in linked.tensors:  # a loader may take either
        _check_padded(linked[Key("head")], linked[Key("embedding")], None, "the embedding")


def _check_hosts(linked: Weights, base: Weights, key: Key, original: Key) -> None:
    ours = linked[key]
    if original not in base.tensors and key != Key("head"):
        if key.part != "bias":
            raise Refuted(f"{ours.name} is not in the base")
        _check_zero(ours, lambda _, __: True, "the base has no such bias")
        return
    theirs, is_table = base[original], key.kind in ("embedding", "head")
    grows = key.kind in (*RESIDUAL_NORMS, *POST_NORMS, *_WRITERS, "gate", "up")
    grows |= key.kind in ("q", "k", "v") and base.family.heads_fill_width
    grows |= base.family.width_axis(theirs.name) == 0
    pairs = zip(ours.shape, theirs.shape, strict=True)
    if any(a < b for a, b in pairs) or (ours.shape[0] != theirs.shape[0] and not grows):
        raise Refuted(f"{ours.name} has the shape {ours.shape}, and the base's {theirs.shape}")
    if key.kind in RESIDUAL_NORMS:
        _check_norm(ours, theirs, key.kind == "final_norm", base.family.norm_offset)
        return
    rows = key.kind, ours.shape[0], settings.head_dim(base)
    order = np.argsort(base.row_order(*rows))[linked.row_order(*rows)]
    if len(ours.shape) == 1:
        ours, theirs = (replace(t, shape=(*t.shape, 1)) for t in (ours, theirs))
    is_reordered = bool((np.diff(order) != 1).any())
    _check_padded(ours, theirs, order if is_reordered else None, "the base", is_table)


def _check_padded(
    ours: Tensor, theirs: Tensor, order: Array | None, source: str, is_table: bool = False
) -> None:
    """`theirs` in the corner and zeros round it. A table's new columns may hold any number."""
    raw, original, width = ours.raw(), theirs.raw(), theirs.shape[1]
    is_alike, kept = (ours.type, ours.shift) == (theirs.type, theirs.shift), original.shape[1]
    for piece in ours.pieces():
        part, wanted = raw[piece], original[piece if order is None else order[piece]]
        if is_alike and np.array_equal(part[: len(wanted), :kept], wanted):
            rest = part[:, kept:], part[len(wanted) :]
            if is_table and (not rest[0].size or np.isfinite(ours.floats(rest[0])).all()):
                continue
            if not (ours.shift or any(p.view(np.uint8).max(initial=0) for p in rest)):
                continue
        expected = np.zeros((len(part), ours.shape[1]), np.float32)
        if len(wanted):
            expected[: len(wanted), :width] = theirs.floats(wanted)
        if ours.type not in PLAIN and theirs.type in PLAIN:
            if np.array_equal(blocks := ours.quantised(expected), part):
                continue
            expected = ours.floats(blocks)
        found = ours.floats(part)
        wrong = found != expected
        if is_table:
            wrong[:, width:] = ~np.isfinite(found[:, width:])
        for row, column in np.argwhere(wrong)[:1]:
            is_outside = row >= len(wanted) or column >= width
            why = f"{source} has {expected[row, column]:.9g}"
            if is_outside:
                why = "must be a number" if is_table else "must be 0 outside the host's block"
            raise _entry(ours, piece.start + row, column, found[row, column], why)


def _check_norm(ours: Tensor, theirs: Tensor, is_final: bool, offset: int) -> None:
    """The mean square is over more columns, which this factor and a smaller eps undo."""
    found, original = (tensor.floats(tensor.raw())[0].astype(float) for tensor in (ours, theirs))
    expected = np.where(np.isfinite(found), found * is_final, 0)
    expected[: len(original)] = original * sqrt(len(original) / len(found))
    allowed = ROUNDING * (np.abs(expected) + 2 * offset * (expected != 0))
    for column in np.flatnonzero(~(np.abs(found - expected) <= allowed))[:1]:
        raise _entry(ours, 0, column, found[column], f"must be {expected[column]:.9g}")


def _check_new(tensor: Tensor, key: Key, base: Weights, width: int, is_front: bool) -> int:
    if key.kind not in base.family.layer_kinds or key.part not in ("weight", "bias"):
        raise Refuted(f"{tensor.name} is no part of a layer")
    if key.part == "bias":
        return _check_zero(tensor, lambda _, __: True, "a new layer has no bias")
    if key.kind in (*HEAD_NORMS, *POST_NORMS):
        return _check_zero(tensor, lambda _, __: False, "")
    if key.kind == "q" and base.family.gated_attention:
        size = settings.head_dim(base)
        _check_zero(tensor, lambda row, _: row // size % 2 == 1, "a new head has no gate")
    if key.kind not in _WRITERS:
        return _check_zero(tensor, lambda _, column: column < width, "it would read the host")
    if is_front:
        return _check_zero(tensor, lambda row, _: row < width, "it would write to the host")
    if key.kind == "o":
        return _check_zero(tensor, lambda _, __: True, "a layer inside the host has no attention")
    return _check_zero(tensor, lambda row, _: row >= width, "a fact writes only to the host")


def _check_zero(tensor: Tensor, where: Callable[[Array, Array], Array | bool], why: str) -> int:
    """Counts the entries that are not zero, which must all be numbers."""
    count, columns = 0, np.arange(tensor.shape[-1])
    for rows, values in tensor.filled_rows():
        is_set = values != 0
        if (wrong := (is_set & where(rows[:, None], columns)) | ~np.isfinite(values)).any():
            row, column = np.argwhere(wrong)[0]
            why = f"must be 0: {why}" if np.isfinite(values[row, column]) else "must be a number"
            raise _entry(tensor, rows[row], column, values[row, column], why)
        count += int(np.count_nonzero(is_set))
    return count


def _entry(tensor: Tensor, row: int, column: int, value: float, why: str) -> Refuted:
    place = [column] if len(tensor.shape) == 1 else [row] if tensor.shape[1] == 1 else [row, column]
    return Refuted(f"{tensor.name}[{', '.join(map(str, place))}] is {value:.9g}, and {why}")
