"""What `graftc` does, for Python callers: parse and check a source, lower it, and emit a delta."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graftc.front.loader import Loader
from graftc.front.sheets import Sheets
from graftc.front.source import Source
from graftc.grow import passes
from graftc.inplace.circuit.terms import separate
from graftc.inplace.options import InPlace
from graftcore import __version__
from graftcore.errors import GraftError, raise_all
from graftcore.families import ARCH_CLASS
from graftcore.programs import GrowProgram, Program
from graftio.files import file_digest
from graftio.formats.delta import GATED_VERSION, TYPED_VERSION, Delta
from graftio.formats.lowered import Lowered

if TYPE_CHECKING:  # these bring in torch, which checking a source must not wait for
    from graftio.models.host import Host

_KEEP_GOING = "mend the source or the test, or pass --keep-going"


def compile_file(
    path: str | Path,
    model: str | Path | Host | None,
    include: Sequence[Path] = (),
    inplace: InPlace | None = None,
    device: str = "auto",
    defines: Mapping[str, str] | None = None,
    keep_going: bool = False,
) -> Delta:
    """Compile a source or a sheet for a model, or with None, for the model under its `target`.

    `defines` fill the placeholders of a sheet.
    """
    source = Loader(include, sheets=Sheets(defines)).read(path)
    return compile_source(source, model, inplace, device, keep_going)


def compile_recipe(recipe: dict[str, Any], model: str | Path | Host, device: str = "auto") -> Delta:
    """Compile again from the recipe in a delta, which goes on naming its first compiler."""
    source = _source_of(recipe)
    inplace = InPlace.from_json(recipe["inplace"]) if "inplace" in recipe else None
    if inplace or "gdelta" in recipe:
        delta = compile_source(source, model, inplace, device, keep_going=True)
    else:
        delta = _compile_float32(source, model)
    return replace(delta, recipe=delta.recipe | {"compiler": recipe["compiler"]})


def program_for(delta: Delta, library: int) -> Program:
    """Libraries 1 and 2 take float32 neurons, and later ones typed expressions."""
    from graftreleased.float32.compiler.build import build

    program = delta.program
    if library <= 2 and delta.version == GATED_VERSION:
        message = f"`{program.name}` has rows for each fact, which library {library} cannot choose"
        raise GraftError(message, fix="leave out --library, or fit it with `--keys subject`")
    if not isinstance(program, GrowProgram) or isinstance(program, Lowered) == (library <= 2):
        return program
    if library <= 2 and program.language > 0.2:
        message = f"`{program.name}` is written in version 0.3, which library {library} cannot run"
        raise GraftError(message, fix="leave out --library")
    source = _source_of(delta.recipe)
    return build(source).program if library <= 2 else passes.typed_program(source)


def _source_of(recipe: dict[str, Any]) -> Source:
    return Loader(texts=recipe["includes"], sheets=Sheets(stored=recipe.get("sheets", {}))).parse(
        recipe["source"], "<recipe>"
    )


def _compile_float32(source: Source, model: str | Path | Host) -> Delta:
    """As the releases did, so that their certificates can be checked."""
    from graftreleased.float32.compiler import driver
    from graftreleased.float32.compiler.build import build

    built, host = build(source), host_for(source, model)
    simulator = driver.simulator_for(built, host.checkpoint.vocabulary)
    return _emit(source, host, *driver.measured_program(built, simulator))


def compile_source(
    source: Source,
    model: str | Path | Host | None,
    inplace: InPlace | None = None,
    device: str = "auto",
    keep_going: bool = False,
) -> Delta:
    """The placement is `grow`, unless `inplace` is given or the source names the host's slots.

    From version 0.3, a failed test or a missed contract is an error, unless `keep_going`.
    """
    if inplace or source.needs_inplace:
        return _compile_inplace(source, model, inplace or InPlace(), device, keep_going)
    built = passes.lower(source)
    host = host_for(source, model)  # so a fault in the source never waits for a model
    circuit = passes.assemble(built, host.checkpoint.vocabulary)
    source.faults.clear()
    measured = passes.measure(built, circuit)
    if source.document.language > 0.2 and not keep_going:
        raise_all([replace(fault, fix=_KEEP_GOING) for fault in source.faults])
    source.document.warnings += [replace(fault, severity="warning") for fault in source.faults]
    return _emit(source, host, *measured, gdelta=TYPED_VERSION, **_sheets(source))


def require_fits_inplace(source: Source) -> None:
    raise_all(source.obstacles)
    if not source.scope.phrases:
        message = "in place, a program answers only its listed questions"
        raise GraftError(message, source.document.key("scope"), "use the placement `grow`")
    if source.inputs:
        separate(source)


def _compile_inplace(
    source: Source, model: str | Path | Host | None, options: InPlace, device: str, keep_going: bool
) -> Delta:
    require_fits_inplace(source)

    from graftc.inplace.compiler import compile_inplace

    host = host_for(source, model)
    compiled = compile_inplace(source, host, options, device)
    if source.tests:
        source.document.warn("tests are not run in place", source.document.key("tests"))
    if source.document.language > 0.2 and not keep_going and not compiled[2]["program"]["pass"]:
        raise GraftError(
            "in place, the program misses its contract", source.document.key("name"), _KEEP_GOING
        )
    return _emit(source, host, *compiled, inplace=options.to_json(), **_sheets(source))


def _sheets(source: Source) -> dict[str, Any]:
    """For a recipe, which must hold all that its source read, the glossary's entries too."""
    return {"sheets": source.sheets} if source.sheets else {}


def _emit(
    source: Source,
    host: Host,
    program: Program,
    contracts: dict[str, Any],
    measured: dict[str, Any],
    **settings: Any,
) -> Delta:
    recipe = {
        "compiler": f"graftc {__version__}",
        "source": source.document.text,
        "includes": _includes(source),
    }
    target = {"weights_sha256": host.weights_sha256, "arch_class": ARCH_CLASS}
    return Delta(program, target, recipe | settings, contracts, measured | {"model": host.name})


def model_for(source: Source, model: str | Path | None) -> str | Path:
    model = model or source.document.data.get("target", {}).get("model")
    if not model:
        raise GraftError(
            "no model is named", fix="pass --model smollm2, or set `target.model` in the source"
        )
    return model


def host_for(source: Source, model: str | Path | Host | None) -> Host:
    """The model, once it is known to be the one that the source pins."""
    from graftio.models.host import Host

    host = model if isinstance(model, Host) else Host.find(model_for(source, model))
    host.require_intact()
    pinned = source.document.data.get("target", {}).get("weights_sha256", "").lower()
    files = host.checkpoint.weight_files
    if pinned not in ("", host.weights_sha256) and (
        len(files) > 1 or pinned != file_digest(files[0])
    ):
        raise GraftError(
            f"the source pins other weights: {host.name} has the hash {host.weights_sha256}",
            source.document.at("target", "weights_sha256"),
            "use the pinned model, or update or remove `weights_sha256`",
        )
    return host


def _includes(source: Source) -> dict[str, str]:
    texts: dict[str, str] = {}
    for item in source.borrowed:
        texts |= {item.origin.name: item.origin.document.text, **_includes(item.origin)}
    return texts
