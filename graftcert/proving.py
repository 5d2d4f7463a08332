"""Find a linked model's base, and hand both to the checker. Nothing here waits for torch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from graftcert.bases import find_base
from graftcert.proof import checker
from graftcert.proof.checker import Proof
from graftcert.proof.weights import Weights, open_weights
from graftcore.errors import GraftError
from graftio import outputs
from graftio.cli import progress
from graftio.file_names import RECORD
from graftio.formats.gguf_record import BASE_NORM_KEYS
from graftio.formats.link_record import RECORD_KEY, LinkRecord, parse_record, read_record
from graftio.models.hub import find_model


@dataclass(frozen=True)
class Proved:
    proof: Proof
    base: str  # which one, for a reader
    named: str = ""  # the base that the model itself names, if a copy was used


def prove(model: str | Path, base: str | Path | None = None) -> Proved:
    """With no `base`, it is the one that the model names, or else is read out of the model."""
    folder = Path(model) if Path(model).is_file() else find_model(model, lambda folder, _: folder)
    linked = open_weights(folder)
    record = _record_of(linked, str(model))
    name = str(base or record["base"]["model"])
    if found := find_base(record, linked.path, base):
        return Proved(proof_against(linked, found.path, record), name, record["base"]["model"])
    if linked.is_gguf and not any(key.startswith(BASE_NORM_KEYS) for key in linked.settings):
        raise GraftError(f"cannot find the base of this GGUF, {name}", fix="name it with --base")

    from graftio.models.host import Host
    from graftld.api import link

    host, name = (
        Host.find(linked.path),
        f"the base with the hash {record['base']['weights_sha256']}",
    )
    if not host.is_intact:
        problem = "the host's weights do not have that hash; pass --base to see which differs"
        return Proved(Proof(problem), name)
    with outputs.scratch_folder() as scratch:
        undone = scratch / ("base.gguf" if linked.is_gguf else "base")
        link([], host, undone, undo=[entry["name"] for entry in record["programs"]])
        return Proved(proof_against(linked, undone, record), name)


def proof_against(linked: Weights, base: Path, record: LinkRecord) -> Proof:
    shown = partial(progress, description="proving")
    return checker.prove(linked, open_weights(base), record["host_layers"], shown)


def _record_of(linked: Weights, name: str) -> LinkRecord:
    if linked.is_gguf and RECORD_KEY in linked.settings:
        return parse_record(str(linked.settings[RECORD_KEY]), name)
    if (linked.path / RECORD).exists():
        return read_record(linked.path)
    raise GraftError(f"{name} holds no graft", fix="pass a model that graftld wrote")
