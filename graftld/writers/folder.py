"""Write a plan as a Hugging Face checkpoint."""

from __future__ import annotations

import filecmp
from functools import partial
from pathlib import Path

from graftcore.errors import GraftError
from graftcore.hashing import canonical_json
from graftio.file_names import (
    BASE_CONFIG,
    BASE_NORMS,
    CONFIG,
    RECORD,
    WEIGHTS,
    delta_file,
)
from graftio.files import file_digest, pretty_json
from graftio.formats.link_record import read_record
from graftio.models.checkpoint import Checkpoint
from graftio.models.storage import put_together
from graftio.models.tensors import DTYPES, write_tensors
from graftio.outputs import atomic_folder
from graftld.plan import Plan, Written


def write_folder(plan: Plan, output: Path) -> Written:
    _write(plan, output)
    sizes = (t.size * DTYPES[t.dtype].itemsize for t in plan.host.tensors.values())
    return Written((output / WEIGHTS).stat().st_size, sum(sizes))


def _write(plan: Plan, output: Path) -> None:
    host = plan.host
    base = host.checkpoint_for("writing a folder")
    with atomic_folder(output, partial(_holds_only_a_link, base=base)) as folder:
        write_tensors(folder / WEIGHTS, put_together(plan.tensors, host.shape.family.naming))
        base.copy_companions(folder)
        if plan.record is None:
            (folder / CONFIG).write_bytes(host.config_text)
            return
        (folder / CONFIG).write_text(pretty_json(plan.config()), "utf-8")
        (folder / RECORD).parent.mkdir()
        (folder / RECORD).write_text(canonical_json(plan.record) + "\n", "utf-8")
        (folder / BASE_CONFIG).write_bytes(host.config_text)
        write_tensors(folder / BASE_NORMS, host.residual_norms)
        for delta in plan.deltas:
            (folder / delta_file(delta.program.name)).write_bytes(delta.to_bytes())


def _holds_only_a_link(folder: Path, base: Checkpoint) -> bool:
    """A template or a model card that was edited is the user's own."""
    try:
        record = read_record(folder)
    except GraftError:
        return False
    deltas = [delta_file(entry["name"]) for entry in record["programs"]]
    ours = {folder / name for name in (CONFIG, WEIGHTS, RECORD, BASE_CONFIG, BASE_NORMS, *deltas)}
    written = record["base"].get("files", base.companion_digests)
    ours.update(
        folder / name
        for name, sha256 in written.items()
        if (folder / name).is_file() and file_digest(folder / name) == sha256
    )
    copies = filecmp.cmpfiles(folder, base.folder, base.notices, shallow=False)[0]
    ours.update(folder / name for name in copies)
    return all(
        path in ours or (path.is_dir() and not path.is_symlink()) for path in folder.rglob("*")
    )
