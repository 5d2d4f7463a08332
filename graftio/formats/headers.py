"""What programs of several kinds have in a delta's manifest: names, scope, inputs and symbols."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from graftcore.programs import GlossedInput, GrowProgram, Import, Input, Program, Scope, TypedInput
from graftio.formats.container import Manifest


def encode(program: Program) -> Manifest:
    manifest = {"name": program.name, "version": program.version, "scope": asdict(program.scope)}
    inputs = {"inputs": [asdict(item) for item in program.inputs]}
    if not isinstance(program, GrowProgram):
        return manifest | (inputs if program.inputs else {})
    imports = [asdict(item) for item in program.imports]
    return manifest | inputs | {"imports": imports, "exports": program.exports}


def decode(manifest: Manifest) -> dict[str, Any]:
    """As arguments for the program's class."""
    fields = {
        "name": manifest["name"],
        "version": manifest["version"],
        "scope": Scope(**frozen(manifest["scope"])),
        "inputs": tuple(
            (TypedInput if "type" in item else GlossedInput if "quantity" in item else Input)(
                **frozen(item)
            )
            for item in manifest.get("inputs", ())
        ),
    }
    if "imports" in manifest:
        fields["imports"] = tuple(Import(**item) for item in manifest["imports"])
        fields["exports"] = frozen(manifest["exports"])
    return fields


def frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    return tuple(map(frozen, value)) if isinstance(value, list) else value
