"""Find a linked model's base, and hand both to the checker. Nothing here waits for torch."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from graftcert.proof import checker
from graftcert.proof.checker import Proof
from graftcert.proof.weights import Weights, open_weights
from graftcore.errors import GraftError
from graftio import files, outputs
from graftio.cli import progress
from graftio.file_names import CONFIG, RECORD
from graftio.formats.link_record import RECORD_KEY, LinkRecord, parse_record
from graftio.models.hub import find_model

_MAX_RECORD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Proved:
    proof: Proof
    base: str  # which one, for a reader


def prove(model: str | Path, base: str | Path | None = None) -> Proved:
    """With no `base`, it is the one that the model names, or else is read out of the model."""
    linked = open_weights(Path(model) if Path(model).is_file() else _folder(model))
    record = _record_of(linked, str(model))
    name = str(base or record["base"]["model"])
    found = _folder(base) if base else _named(name, linked.path)
    if found and (found / RECORD).exists():
        raise GraftError(f"{name} holds a graft", fix="pass the model that it was linked to")
    if found:
        return Proved(proof_against(linked, found, record), name)
    if linked.is_gguf:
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
        link([], host, scratch / "base", undo=[entry["name"] for entry in record["programs"]])
        return Proved(proof_against(linked, scratch / "base", record), name)


def proof_against(linked: Weights, base: Path, record: LinkRecord) -> Proof:
    shown = partial(progress, description="proving")
    return checker.prove(linked, open_weights(base), record["host_layers"], shown)


def _folder(model: str | Path) -> Path:
    return find_model(model, lambda folder, _: folder)


def _named(name: str, linked: Path) -> Path | None:
    if "/" not in name:
        near = (folder / name for folder in (linked.resolve().parent, Path()))
        return next((p for p in near if (p / CONFIG).exists() and not (p / RECORD).exists()), None)
    with suppress(GraftError):
        return _folder(name)
    return None


def _record_of(linked: Weights, name: str) -> LinkRecord:
    if linked.is_gguf and RECORD_KEY in linked.settings:
        return parse_record(str(linked.settings[RECORD_KEY]), name)
    if (path := linked.path / RECORD).exists():
        return parse_record(files.read_text(path, _MAX_RECORD_BYTES), str(path))
    raise GraftError(f"{name} holds no graft", fix="pass a model that graftld wrote")
