"""The expanded source that `graftc -E` prints, as `cc -E` prints a preprocessed one."""

from __future__ import annotations

import io
from collections.abc import Iterator

from ruamel.yaml import YAML

from graftc.grow.instructions import Listed, expand
from graftc.grow.passes import Build, lower
from graftcore.families import ARCH_CLASS
from graftfront.published import is_described
from graftfront.source import Source
from graftio.kinds import EXPANDED_HEADING

PROBE_SUITE = "graft-probes-1"
_ORDER = """
graft name version summary target answers scope imports tables inputs let say call channels
""".split()


def expanded_source(source: Source, target: dict[str, str]) -> str:
    """With all six fields: target, sites, gate and scope, payload, contract and certificate."""
    data = dict(source.document.data)
    if is_described(source.document):
        data["instructions"] = instructions(lower(source))
        data["channels"] = [
            {"name": name, "regime": "perturbative", "meaning": entry["contract"]["claim"]}
            for entry in data["instructions"][:-1]
            for name in entry["writes"]
        ]
        data["program_contract"] = source.contract.to_json()
    data["version"] = source.version
    data["target"] = {"arch_class": ARCH_CLASS} | data.get("target", {}) | target
    certificate = {"probe_suite": PROBE_SUITE, "file": f"{source.name}.gcert"}
    data["certificate"] = certificate | data.get("certificate", {})
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**16
    yaml.dump({key: data[key] for key in _ORDER if key in data} | data, text)
    return EXPANDED_HEADING + "".join(_inherited(source)) + text.getvalue()


def _inherited(source: Source) -> Iterator[str]:
    """As comments, so that the expanded source means the same as the plain one."""
    for item in (item for item in source.inputs if item.quantity):
        yield f"# `{item.name}` inherits from the glossary's `{item.quantity}`\n"
        lists = {
            "labels": item.synonyms,
            "hints": item.hints,
            "look-alikes": item.lookalikes,
            "pairs": item.pairs,
            "units": [f"{unit} = {factor:g}" for unit, factor in item.units],
            "choices": [phrase for some in item.choice_synonyms for phrase in some],
        }
        yield from (f"#   {name}: {'; '.join(some)}\n" for name, some in lists.items() if some)


def instructions(built: Build) -> list[Listed]:
    """Each definition comes with its type, and the digits with what the arithmetic became."""
    source, entries = built.source, expand(built.source)
    for entry in entries:
        if "formula" in entry["params"]:
            entry["params"]["type"] = str(source.definitions[entry["writes"][0]].type)
        elif entry["op"] == "DIGITS":
            entry["params"]["built"] = f"{built.neurons} neurons, {built.depth} layers deep"
    return entries
