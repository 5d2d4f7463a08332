"""Each kind of program as a delta holds it: its part of the manifest, and its tensors."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from graftcore.fact_table import FactTable
from graftcore.programs import (
    Facts,
    FixedAnswer,
    Formula,
    Import,
    InPlaceAnswer,
    InPlaceFormula,
    InPlaceProgram,
    Input,
    Kind,
    Likeness,
    Program,
    Scope,
    SourceOnly,
)
from graftcore.surgery import Surgery
from graftcore.table import SubjectTable
from graftio.formats import fact_tables, formulas
from graftio.formats.container import Arrays, Manifest, frozen


def encode(program: Program) -> tuple[Manifest, Arrays]:
    manifest: Manifest = {"name": program.name, "version": program.version}
    if isinstance(program, Facts):
        table, arrays = encode_table(program.table)
        return manifest | {"subjects": program.scope.phrases, "table": table}, arrays
    manifest |= {"scope": asdict(program.scope), "inputs": list(map(asdict, program.inputs))}
    if isinstance(program, InPlaceProgram):
        surgery, arrays = program.surgery.encode()
        return manifest | {"say": program.text} | surgery, arrays
    assert isinstance(program, FixedAnswer | Formula)
    manifest |= {"imports": list(map(asdict, program.imports)), "exports": program.exports}
    manifest["likeness"] = program.likeness and asdict(program.likeness)
    if isinstance(program, Formula):
        return manifest | {"formula": formulas.encode(program)}, {}
    return manifest | {"texts": program.texts, "overrides": program.overrides}, {}


def encode_table(table: FactTable | SubjectTable) -> tuple[Manifest, Arrays]:
    return fact_tables.encode(table) if isinstance(table, FactTable) else table.encode()


def decode(manifest: Manifest, arrays: Arrays, is_current: bool) -> Program:
    """Facts and edits in place are weights, and are read in any format. Others have a source."""
    if "table" in manifest:
        return _facts(manifest, arrays)
    header = manifest["name"], manifest["version"], Scope(**frozen(manifest["scope"]))
    if "sites" not in manifest and not is_current:
        return SourceOnly(*header)
    inputs = tuple(map(_input, manifest.get("inputs", ())))
    if "sites" in manifest:
        kind = InPlaceFormula if inputs else InPlaceAnswer
        return kind(*header, manifest["say"], Surgery.decode(manifest, arrays), inputs=inputs)
    likeness = manifest["likeness"] and Likeness(**frozen(manifest["likeness"]))
    texts = manifest.get("texts", [""])
    if likeness:
        places, stand_ins = range(len(texts)), likeness.stand_ins or range(len(texts))
        if {len(likeness.examples), len(stand_ins)} != {len(texts)} or max(stand_ins) not in places:
            raise ValueError("its answers and its examples differ in number")
    elif texts[1:] or ("formula" in manifest and not header[2].phrases):
        raise ValueError("it has no scope")
    imports = tuple(Import(**item) for item in manifest["imports"])
    shared = {"likeness": likeness, "imports": imports, "exports": manifest["exports"]}
    if inputs or "formula" in manifest:
        fields: dict[str, Any] = formulas.decode(manifest["formula"], inputs) | shared
        return Formula(*header, **fields)
    shared["overrides"] = manifest["overrides"]
    return FixedAnswer(*header, manifest["texts"][0], tuple(texts[1:]), **shared)


def _input(entry: Manifest) -> Input:
    fields = frozen(entry)
    kind = fields.pop("type", Kind.NUMBER)  # as versions 3 and 4 say it
    return Input(**fields | {"kind": Kind(fields.get("kind", kind))})


def _facts(manifest: Manifest, arrays: Arrays) -> Facts:
    decode = fact_tables.decode if "answers" in manifest["table"] else SubjectTable.decode
    scope, table = Scope(tuple(manifest["subjects"])), decode(manifest["table"], arrays)
    if len(scope.phrases) != len(table.keys):
        raise ValueError("its subjects and its keys differ in number")
    return Facts(manifest["name"], manifest["version"], scope, table)
