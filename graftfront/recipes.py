"""The source that a delta carries: written into its recipe, and read from there again."""

from __future__ import annotations

from dataclasses import replace

from graftcore import __version__
from graftcore.errors import GraftError, raise_all
from graftcore.programs import SourceOnly
from graftfront.loader import Loader
from graftfront.sheets import Sheets
from graftfront.source import Source
from graftio.formats.delta import Delta
from graftio.formats.sections import Recipe


def recipe_of(source: Source) -> Recipe:
    """It holds all that the source read, the glossary's entries too."""
    return {
        "compiler": f"graftc {__version__}",
        "source": source.document.text,
        "includes": _includes(source),
        "sheets": source.sheets,
    }


def source_in(delta: Delta) -> Source:
    name, recipe = delta.program.name, delta.recipe
    if "source" not in recipe:
        raise GraftError(
            f"`{name}` holds baked facts, which have no source", fix="link it as it is"
        )
    loader = Loader(texts=recipe["includes"], sheets=Sheets(stored=recipe.get("sheets", {})))
    source = loader.parse(recipe["source"], f"<the source of {name}>")
    if source.name != name:
        raise GraftError(f"the delta `{name}` holds the source of `{source.name}`")
    return source


def with_program(delta: Delta) -> Delta:
    """One of an earlier format gets its program from its source. Its bytes and its hash stay."""
    if not isinstance(delta.program, SourceOnly):
        return delta
    source = source_in(delta)
    raise_all(source.obstacles)
    return replace(delta, program=source.program, contracts=delta.contracts | source.meaning)


def _includes(source: Source) -> dict[str, str]:
    texts: dict[str, str] = {}
    for item in source.borrowed:
        texts |= {item.origin.name: item.origin.document.text, **_includes(item.origin)}
    return texts
