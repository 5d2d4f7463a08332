"""Record what a release writes, for `test_released.py` to hold every later commit to.

Run it with that release first on the path, and name the release:

    PYTHONPATH=CHECKOUT:CHECKOUT/tests python tests/released/pin.py NAME

It writes `NAME.tar.xz`: a tiny base, and a linked model of each kind with its certificate.
`NAME.json` has the hash of each model's weights, and `NAME-api.json` the release's public names.
"""

import importlib
import inspect
import json
import pkgutil
import sys
import tarfile
import tempfile
from pathlib import Path

from graftc.loader import Loader
from graftcert.suite import Probe
from graftcore.files import file_digest
from graftcore.host import Host
from graftcore.tensors import weights_digest
from helpers import chat, compiled, example, source, tensors_in
from safetensors.torch import save_file
from teaching import random_overlay
from tiny import ROOT, save_model

from engraft import api as engraft
from graftc.api import compile_source
from graftc.inplace.options import InPlace
from graftcert.api import certify
from graftcert.examination import Settings
from graftld.api import link

HERE = Path(__file__).parent
SETTINGS = Settings(samples=2, answer_tokens=2, user_suite=[Probe("a", "user", chat("Why?"))])
NINE = "hello fib4 egfr bmi meld phenoage mortality loan temperature".split()
SUM = """version: 1.0.0
inputs:
  x: {range: [1, 50], units: {kg: 1, lb: 0.45359237}}
  y: {range: [-5, 50], default: 2}
  size: {choices: {s: small, l: large}}
let: {total: 3 * ln(x) + y, grade: round(total) if size == 'l' and y > 3 else 0}
say: '{total:+,.2f}, {grade}'"""
TWICE = "imports: [{from: sum@1.0.0, use: total}]\nlet: {z: total * 2}\nsay: '{z:.1f}'"


def save_base(folder):
    """Its layers are quiet, so that its answers do not turn on a processor's rounding."""
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    sizes = {"hidden_size": 96, "intermediate_size": 128, "initializer_range": 0.04}
    tensors = tensors_in(save_model(folder, **heads, **sizes))
    tensors["model.embed_tokens.weight"][:, 0] = 1
    for name, tensor in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensor *= 0.3
            tensor[0] = 0
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return Host.find(folder)


def write_models(folder):
    host = save_base(folder / "base")
    adding = source(SUM, "sum", "{kind: keywords, any: [sum], unless: [tax]}")
    twice = source(TWICE, "twice", "{kind: keywords, any: [twice]}")
    north = source("say: Up", "north", "{kind: template, question: 'Which way is north?'}")
    dense = engraft.open_host(folder / "base")
    hello, formula = example("hello", host), compiled(adding, host)
    links = {
        "fixed": [hello],
        "formulas": [hello, formula, compiled(twice, host, sum=adding)],
        "facts": [hello, engraft.bake(random_overlay(dense, ["Ada Quill", "Bo"]), "facts", dense)],
        "inplace": [compile_source(Loader().parse(north, "north.graft"), host, InPlace(trials=2))],
        "formula.gguf": [hello, formula],
    }
    hashes = {}
    for name, deltas in links.items():
        is_file = name.endswith(".gguf")
        plan = link(deltas, host, folder / name, quant="q8_0" if is_file else None)
        hashes[name] = file_digest(folder / name) if is_file else weights_digest(plan.tensors)
        certificate = certify(folder / name, SETTINGS, folder / "base")
        (folder / f"{name}.gcert").write_text(json.dumps(certificate))
        print(name, certificate["conformance"]["level"], flush=True)
    return hashes


def real_hashes():
    host = Host.find("smollm2-135m")
    deltas = [example(name, host) for name in NINE]
    return {
        "base": host.weights_sha256,
        "deltas": {delta.program.name: delta.sha256 for delta in deltas},
        "hello": weights_digest(link(deltas[:1], host, None).tensors),
        "nine": weights_digest(link(deltas, host, None).tensors),
    }


def public_names():
    """For each module, its functions and classes with their parameters, and its constants."""

    def parameters(value):
        try:
            return list(inspect.signature(value).parameters)
        except (TypeError, ValueError):
            return None

    found = {}
    for package in ("graftcore", "graftc", "graftld", "graftcert", "engraft"):
        for info in pkgutil.walk_packages([str(ROOT / package)], f"{package}."):
            if info.name.endswith(("__main__", ".cli")) and package != "graftcore":
                continue
            module, names = importlib.import_module(info.name), {}
            text = inspect.getsource(module)
            for name, value in vars(module).items():
                is_own = getattr(value, "__module__", None) == info.name and callable(value)
                is_listed = name in getattr(module, "__all__", ())
                if not name.startswith("_") and (is_own or is_listed or f"\n{name} = " in text):
                    names[name] = parameters(value) if is_own else None
            found[info.name] = names
    return found


def main(release):
    with tempfile.TemporaryDirectory() as scratch:
        hashes = {"tiny": write_models(Path(scratch)), "smollm2-135m": real_hashes()}
        (Path(scratch) / "examples").mkdir()
        for name in NINE:
            text = (ROOT / f"examples/{name}.graft").read_bytes()
            (Path(scratch) / f"examples/{name}.graft").write_bytes(text)
        with tarfile.open(HERE / f"{release}.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name)
    (HERE / f"{release}.json").write_text(json.dumps(hashes, indent=2) + "\n")
    lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in public_names().items() if v]
    (HERE / f"{release}-api.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
