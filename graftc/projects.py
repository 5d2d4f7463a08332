"""A project: several sources, one to start from, and their rules for `make`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from graftc import api
from graftc.front.loader import Loader
from graftc.front.sheets import Sheets
from graftc.front.source import Source
from graftc.inplace.options import InPlace
from graftcore.errors import Diagnostic, GraftError, raise_all
from graftio import files, outputs
from graftio.cli import progress
from graftio.formats.delta import NAME, Delta

if TYPE_CHECKING:
    from graftio.models.host import Host

_STARTER = """graft: 0.3
name: {name}
scope:                     # when the program speaks
  kind: keywords
  any: [floor area]
inputs:                    # what it reads from the prompt
  length:
    labels: [length]
    units: {{m: 1, cm: 0.01}}
    range: [0.1, 100]
  width:
    labels: [width]
    units: {{m: 1, cm: 0.01}}
    range: [0.1, 100]
let:                       # what it computes
  area: length * width
say: "That is {{area:.1f}} square metres."
tests:                     # checked at every compile and link
  - {{ask: "Floor area? Length 3 m, width 2 m", expect: That is 6.0 square metres.}}
"""
STARTER_PROMPT = "Floor area? Length 4 m, width 250 cm"
_RULE = re.compile(rb"(.+: .+\n(.+:\n)*)?")
_MAX_RULE_BYTES = 2**20


@dataclass
class Project:
    sources: list[Source]
    _loaders: dict[str, Loader]

    @staticmethod
    def read(paths: Sequence[str], include: Sequence[Path], defines: Sequence[str]) -> Project:
        """Reports the faults of all sources at once."""
        for entry in (entry for entry in defines if not re.fullmatch(r"\w+=.*\S.*", entry, re.S)):
            raise GraftError(f"-D takes NAME=TEXT, not {entry!r}", fix="write -D name=Spoke")
        values = dict(entry.encode(errors="replace").decode().split("=", 1) for entry in defines)
        search = [*include, *(Path(path).parent for path in paths if paths[1:])]
        project, problems = Project([], {}), list[Diagnostic]()
        for path in paths:
            try:
                source = (loader := Loader(search, sheets=Sheets(values))).read(path)
                if project._loaders.setdefault(source.name, loader) is not loader:
                    raise GraftError(
                        f"a second program is named `{source.name}`", path, "rename one"
                    )
                project.sources.append(source)
            except GraftError as error:
                problems += error.diagnostics
        raise_all(problems)
        return project

    def needs(self, source: Source | None = None) -> list[str]:
        """The other files that were read for one source, or for all."""
        loaders = [self._loaders[source.name]] if source else self._loaders.values()
        imported = [other.document.file for each in loaders for other in each.imported.values()]
        sheets = [str(path) for each in loaders for path in each.sheets.files]
        return [name for name in imported + sheets if not source or name != source.document.file]

    def warn(self, is_strict: bool) -> None:
        """Those of imports too, since their mistakes become the importer's."""
        imported = [
            other for loader in self._loaders.values() for other in loader.imported.values()
        ]
        warnings = list(
            dict.fromkeys(w for s in imported + self.sources for w in s.document.warnings)
        )
        if is_strict:
            raise_all(
                [replace(w, message=f"{w.message} [-Werror]", severity="error") for w in warnings]
            )
        for warning in warnings:
            print(warning.render(), file=sys.stderr)

    def compile(
        self, model: str | None, placements: Sequence[InPlace | None], device: str, keep_going: bool
    ) -> tuple[list[Delta], str | Host | None]:
        """The model is opened and hashed once."""
        deltas, problems = [], list[Diagnostic]()
        host = api.host_for(self.sources[0], model) if self.sources[1:] else model
        for source, inplace in zip(progress(self.sources, "compiling"), placements, strict=True):
            try:
                deltas.append(api.compile_source(source, host, inplace, device, keep_going))
            except GraftError as error:
                problems += error.diagnostics
        raise_all(list(dict.fromkeys(problems)))
        return deltas, host


def write_starter(name: str) -> Path:
    path = Path(name if name.endswith(".graft") else f"{name}.graft")
    if not NAME.fullmatch(path.stem):
        fix = "use up to 64 letters, digits, dots, dashes and underscores"
        raise GraftError(f"a graft cannot be named {path.stem!r}", fix=fix)
    if path.exists():
        raise GraftError("it exists already", str(path), "choose another name")
    with outputs.atomic_file(path) as scratch:
        scratch.write_text(_STARTER.format(name=json.dumps(path.stem)), "utf-8")
    return path


def make_rule(target: str | Path, source: str, needs: Sequence[str | Path]) -> str:
    """Each need also gets an empty rule, so that `make` carries on once it is deleted."""
    others = list(dict.fromkeys(needs))
    rule = " ".join([f"{_for_make(target, True)}:", *map(_for_make, [source, *others])])
    return "".join(f"{line}\n" for line in (rule, *(f"{_for_make(o, True)}:" for o in others)))


def write_rule(path: Path, rule: str) -> None:
    """Its name is not the user's choice, so it replaces only an earlier rule."""
    if path.is_file() and not _RULE.fullmatch(files.read_bytes(path, _MAX_RULE_BYTES)):
        raise GraftError("-MD would replace this file, which is no rule", str(path), "move it")
    with outputs.atomic_file(path) as scratch:
        scratch.write_text(rule, "utf-8")


def _for_make(path: str | Path, is_target: bool = False) -> str:
    # To make, a name such as `a (2)` is the member of an archive, and nothing escapes that.
    if re.search(r"[\n\t]|\\(\W|$)|.\(.+\)$", str(path)):
        raise GraftError(f"`make` cannot name the file {str(path)!r}", fix="rename it")
    special = r"[ #:*?\[%]" if is_target else r"[ #:*?\[|]"
    escaped = re.sub(special, r"\\\g<0>", str(path).replace("$", "$$"))
    return escaped.replace("=", "$(strip =)").replace(";", r"$(strip \;)")
