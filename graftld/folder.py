"""Write a plan as a Hugging Face checkpoint."""

from __future__ import annotations

import shutil
from pathlib import Path

from graftcore.checkpoint import COMPANIONS, CONFIG, WEIGHTS
from graftcore.families import Role
from graftcore.files import atomic_folder, canonical_json, pretty_json
from graftcore.host import BASE_CONFIG, BASE_NORMS, RECORD, delta_file
from graftcore.tensors import write_tensors
from graftld.plan import Plan


def write_folder(plan: Plan, output: Path) -> None:
    host = plan.host
    with atomic_folder(output, _holds_only_a_link) as folder:
        write_tensors(folder / WEIGHTS, plan.tensors)
        for name in host.checkpoint.companions:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(host.checkpoint.folder / name, folder / name)
        if plan.record is None:
            shutil.copyfile(host.config_file, folder / CONFIG)
            return
        (folder / CONFIG).write_text(pretty_json(plan.config()), "utf-8")
        (folder / RECORD).parent.mkdir()
        (folder / RECORD).write_text(canonical_json(plan.record) + "\n", "utf-8")
        shutil.copyfile(host.config_file, folder / BASE_CONFIG)
        norms = {
            n: t for n, t in host.tensors.items() if (role := Role.of(n)) and role.is_residual_norm
        }
        write_tensors(folder / BASE_NORMS, norms)
        for delta in plan.deltas:
            (folder / delta_file(delta.program.name)).write_bytes(delta.to_bytes())


def _holds_only_a_link(folder: Path) -> bool:
    patterns = (CONFIG, WEIGHTS, RECORD, BASE_CONFIG, BASE_NORMS, delta_file("*"), *COMPANIONS)
    ours = {path for pattern in patterns for path in folder.glob(pattern)}
    return folder / RECORD in ours and all(
        path in ours or path.is_dir() for path in folder.rglob("*")
    )
