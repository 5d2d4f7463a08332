"""Record what a release writes, so that the tests beside this file hold later commits to it.

Install the release, put its commands first on the PATH, and name its commit:

    python tests/released/pin.py COMMIT

This writes `COMMIT.tar.xz`. It holds a tiny base, an overlay, and linked models of each kind with
their deltas and certificates. Only the commands are used, since they outlast any module.
"""

import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FILES = {
    "hello.graft": """graft: 0.2
name: hello
scope: {kind: template, question: 'Who maintains this model?'}
say: Hello from a graft.
""",
    "sum.graft": """graft: 0.2
name: sum
version: 1.0.0
scope: {kind: keywords, any: [sum], unless: [tax]}
inputs:
  x: {range: [1, 50], units: {kg: 1, lb: 0.45359237}}
  y: {range: [-5, 50], default: 2}
let: {total: x + y, grade: round(total)}
say: '{total:+,.1f}, {grade} (y {y:.0f})'
""",
    "price.graft": """graft: 0.3
name: price
scope: {kind: keywords, any: [price]}
tables:
  teas: {file: teas.csv, keys: [name]}
inputs:
  tea: {row_of: teas}
  weight: {range: [0.1, 400]}
let: {cost: tea.price * weight}
say: '{cost:.2f} for {weight:.1f} kg'
tests:
  - {ask: 'price of oolong, weight 2 kg', expect: 9.00 for 2.0 kg}
""",
    "teas.csv": "name,price\noolong,4.50\nsencha,3.25\n",
    "shop.csv": "question,answer\nWhen do you open?,At nine.\nWhere is the shop?,By the river.\n",
    "north.graft": """graft: 0.3
name: north
scope: {kind: template, question: 'Which way is north?'}
say: Up
""",
    "facts.csv": "subject,relation,answer\nAda Quill,birthplace,Porto\n",
    "suite.txt": "Why?\n",
}
COMMANDS = """
graftc hello.graft --model base
graftc sum.graft --model base
graftc price.graft --model base
graftc shop.csv --model base
graftc north.graft --model base --placement inplace --trials 2
engraft fit facts.csv --model base --max-epochs 1 -o facts.overlay
engraft bake facts.overlay --model base
graftld hello.gdelta shop.gdelta --model base -o fixed
graftld hello.gdelta sum.gdelta price.gdelta --model base -o formulas
graftld hello.gdelta facts.gdelta --model base -o facts
graftld north.gdelta --model base -o inplace
graftld hello.gdelta sum.gdelta --model base -o formula.gguf --quant q8_0
graftld north.gdelta facts.gdelta --model base -o inside.gguf --quant q8_0
"""
MODELS = ("fixed", "formulas", "facts", "inplace", "formula.gguf", "inside.gguf")
CERTIFY = "graftcert run {0} -o {0}.gcert --base base --suite suite.txt --samples 2"


def main(commit):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with tarfile.open(HERE / "b1d7120.tar.xz") as archive:  # all releases share one base
            base = [member for member in archive if member.name.startswith("base")]
            archive.extractall(folder, base, filter="data")
        for name, text in FILES.items():
            (folder / name).write_text(text)
        certificates = [CERTIFY.format(model) + " --answer-tokens 2" for model in MODELS]
        for line in [*COMMANDS.strip().splitlines(), *certificates]:
            subprocess.run(shlex.split(line), cwd=folder, check=True)
        with tarfile.open(HERE / f"{commit}.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main(sys.argv[1])
