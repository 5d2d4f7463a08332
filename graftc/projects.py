"""All that one command names: sources, sheets, deltas and linked models."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graftc.inplace.options import InPlace
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftfront.loader import Loader
from graftfront.recipes import source_in, with_program
from graftfront.sheets import Sheets
from graftfront.source import Source
from graftio.formats.delta import Delta, is_delta, read_delta
from graftio.formats.gguf_record import is_gguf, is_linked_model

DEFAULT_TOKENIZER = "smollm2"  # where no weights are needed, and no model is named


@dataclass
class Unit:
    """A source to compile, and the file that has it."""

    path: str
    source: Source
    imported: list[Source] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)  # the other files that were read for it
    inplace: InPlace | None = None  # as a delta recorded it


@dataclass
class Project:
    units: list[Unit] = field(default_factory=list)
    deltas: list[tuple[str, Delta]] = field(default_factory=list)  # each with its file
    model: str | None = None  # the first that any of them names
    priority: list[str] = field(default_factory=list)  # of a linked model

    @staticmethod
    def read(paths: Sequence[str], include: Sequence[Path], defines: Mapping[str, str]) -> Project:
        """Reports the faults of all files at once."""
        search = [*include, *(Path(path).parent for path in paths if paths[1:])]
        project, problems = Project(), list[Diagnostic]()
        for path in paths:
            try:
                if is_linked_model(path):
                    project._add_model(path)
                elif is_delta(path):
                    project.deltas.append((path, with_program(read_delta(path))))
                else:
                    project._add_source(path, Loader(search, sheets=Sheets(defines)))
            except GraftError as error:
                problems += error.diagnostics
        raise_all(problems)
        return project

    def recompiling(self, is_linking: bool) -> Project:
        """With sources in place of deltas. A link takes facts and delta files as they are."""
        project = replace(self, units=[*self.units], deltas=[])
        # One in place comes after those that it avoided.
        for path, delta in sorted(self.deltas, key=lambda x: len(_avoided(x[1]))):
            if is_linking and (is_delta(path) or "source" not in delta.recipe):
                project.deltas.append((path, delta))
            else:
                project._add(Unit(path, source_in(delta), inplace=InPlace.of(delta)))
                project.model = project.model or delta.measured["model"]
        return project

    def warn(self, is_strict: bool) -> None:
        """Those of imports too, since their mistakes become the importer's."""
        sources = [source for unit in self.units for source in (*unit.imported, unit.source)]
        warnings = list(dict.fromkeys(w for source in sources for w in source.document.warnings))
        if is_strict:
            raise_all(
                [replace(w, message=f"{w.message} [-Werror]", severity="error") for w in warnings]
            )
        for warning in warnings:
            print(warning.render(), file=sys.stderr)

    def _add_source(self, path: str, loader: Loader) -> None:
        sources, imported = loader.read_all(path), list(loader.imported.values())
        needs = [*(other.document.file for other in imported), *map(str, loader.sheets.files)]
        for source in sources:
            self._add(Unit(path, source, imported, [name for name in needs if name != path]))
            self.model = self.model or source.model

    def _add_model(self, path: str) -> None:
        from graftld.api import linked_in

        record, deltas = linked_in(path)
        self.deltas += [(path, delta) for delta in deltas]
        self.priority += record["priority"]
        base = record["base"]["model"]
        holds_its_base = is_gguf(base) or not is_gguf(path)
        self.model = self.model or (path if holds_its_base else base)

    def _add(self, unit: Unit) -> None:
        if any(other.source.name == unit.source.name for other in self.units):
            message = f"a second program is named `{unit.source.name}`"
            raise GraftError(message, unit.path, "rename one")
        self.units.append(unit)


def _avoided(delta: Delta) -> Sequence[object]:
    return (InPlace.of(delta) or InPlace()).slices
