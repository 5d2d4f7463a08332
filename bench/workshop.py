"""Build the models that benchmarks share, with the real commands, and time those commands."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graftc.api import compile_tools
from graftio.formats.delta import Delta, read_delta

EXAMPLES = Path(__file__).parent.parent / "examples"
FORMULAS = ("fib4", "egfr", "bmi", "meld", "phenoage", "mortality", "loan", "temperature")
# A child inherits its parent's peak memory, so a small process in between takes the reading.
_METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_gib: float


def command(tool: str, *arguments: object) -> Cost:
    start = time.perf_counter()
    line = [str(Path(sys.executable).with_name(tool)), *map(str, arguments)]
    result = subprocess.run(
        [sys.executable, "-c", _METER, *line], stdout=subprocess.PIPE, text=True
    )
    if result.returncode:
        raise SystemExit(f"{' '.join(line)} failed")
    peak = int(result.stdout) / (2**30 if sys.platform == "darwin" else 2**20)
    return Cost(round(time.perf_counter() - start, 1), round(peak, 2))


@dataclass(frozen=True)
class Workshop:
    model: str
    folder: Path

    def for_model(self, model: str, folder: str) -> Workshop:
        (self.folder / folder).mkdir(exist_ok=True)
        return Workshop(model, self.folder / folder)

    def delta_path(self, name: str) -> Path:
        path = self.folder / f"{name}.gdelta"
        if not path.exists():
            command("graftc", EXAMPLES / f"{name}.graft", "--model", self.model, "-o", path)
        return path

    def delta_paths(self, name: str) -> list[Path]:
        """A file of schemas has a delta for each tool."""
        if not name.endswith(".json"):
            return [self.delta_path(name)]
        if not (folder := self.folder / Path(name).stem).exists():
            folder.mkdir()
            for delta in compile_tools(EXAMPLES / name, self.model):
                delta.write(folder / f"{delta.program.name}.gdelta")
        return sorted(folder.glob("*.gdelta"))

    @cache  # noqa: B019  (there is one workshop)
    def delta(self, name: str) -> Delta:
        return read_delta(self.delta_path(name))

    def linked(self, output: str, names: tuple[str, ...], *options: str) -> Path:
        path = self.folder / output
        if not path.exists():
            command(
                "graftld", *map(self.delta_path, names), "--model", self.model, "-o", path, *options
            )
        return path

    def built(self, output: str, sources: Sequence[Path], *options: str) -> Path:
        """Compiled and linked in one command."""
        if not (path := self.folder / output).exists():
            command("graftc", *sources, "--link", "-m", self.model, "-o", path, *options)
        return path

    def everything(self, quant: str | None = None) -> Path:
        """`hello` and all the formula examples in one model."""
        names = ("hello", *FORMULAS)
        return (
            self.linked(f"all-{quant}.gguf", names, "--quant", quant)
            if quant
            else self.linked("all", names)
        )
