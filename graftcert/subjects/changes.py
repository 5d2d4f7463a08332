"""How a linked model's tensors differ from its base's."""

from __future__ import annotations

import torch

from graftcert.certificate import Json
from graftcert.subjects.subject import Subject
from graftcore.families import Role
from graftcore.surgery import by_tensor, install
from graftio.formats.delta import surgeries_in
from graftio.models.host import base_names


def count_changes(subject: Subject) -> Json:
    """Scalars that differ from the base's, or are new and not zero."""
    host = subject.host
    originals = base_names(subject.record, subject.tensors)
    by_layer: dict[str, int] = {}
    by_kind: dict[str, int] = {}
    tensors = 0
    for name, lazy in sorted(subject.tensors.items()):
        if (role := Role.of(name)) is None:
            continue
        tensor = lazy.floats()
        changed = int(tensor.count_nonzero())
        if originals.get(name) in host.tensors:
            old = host.tensors[originals[name]].floats()
            corner = tensor[tuple(map(slice, old.shape))]
            changed += int((corner != old).count_nonzero() - corner.count_nonzero())
        if changed:
            tensors += 1
            place = "outside the layers" if role.layer is None else str(role.layer)
            by_layer[place] = by_layer.get(place, 0) + changed
            by_kind[role.kind] = by_kind.get(role.kind, 0) + changed
    total = sum(by_kind.values())
    return {
        "changed_scalars": total,
        "fraction_of_model": float(f"{total / sum(t.size for t in host.tensors.values()):.4g}"),
        "tensors": tensors,
        "by_layer": by_layer,
        "by_kind": by_kind,
    }


def holds_its_edits(subject: Subject) -> bool:
    """Whether each matrix that deltas edit in place is the base's, with just those edits."""
    names = {base: name for name, base in base_names(subject.record, subject.tensors).items()}
    for name, sites in by_tensor(surgeries_in(subject.deltas).values()).items():
        wanted = install(subject.host.tensors[name].load().float().clone(), sites)
        if not torch.equal(subject.tensors[names[name]].corner(wanted.shape, "F32").load(), wanted):
            return False
    return True
