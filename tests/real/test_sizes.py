"""What each example adds to SmolLM2-135M. A figure that changes here must be a decision."""

from itertools import product

import pytest
from tiny import EXAMPLES

from graftcore.families import Role
from graftfront.loader import Loader
from graftio.models.host import Host
from graftld.grow.grown import Grown
from graftld.grow.place import place

pytestmark = [pytest.mark.real, pytest.mark.slow]

NEW_LAYERS_AND_COLUMNS = {
    "bmi": (45, 288),
    "calculator": (73, 288),
    "egfr": (54, 288),
    "faq": (12, 144),
    "fib4": (50, 288),
    "hello": (4, 72),
    "gas": (10, 72),
    "identity": (12, 144),
    "loan": (62, 288),
    "meld": (56, 288),
    "mortality": (55, 360),
    "phenoage": (44, 360),
    "temperature": (31, 288),
    "values/curb65": (38, 288),
    "values/delivery": (36, 288),
    "values/isbn": (32, 144),
    "values/prices": (38, 288),
    "values/returns": (53, 216),
    "values/wells": (32, 288),
}


@pytest.fixture(scope="module")
def smollm2():
    return Host.find("smollm2-135m")


@pytest.mark.parametrize("name", NEW_LAYERS_AND_COLUMNS)
def test_an_example_keeps_its_size(smollm2, name):
    layout, _ = place(smollm2, [Loader().read(EXAMPLES / f"{name}.graft").program])
    size = len(layout.layers), layout.shape.width - layout.host.width
    assert size == NEW_LAYERS_AND_COLUMNS[name]
    weights = Grown(smollm2, layout).new_layers.weights  # it refuses one that 16 bits cannot hold
    for layer, kind in product(range(len(layout.layers)), ("gate", "up", "down")):
        assert weights(Role(kind, layer)).any()


def test_every_example_that_adds_layers_is_listed():
    paths = [*EXAMPLES.glob("*.graft"), *EXAMPLES.glob("values/*.graft")]
    names = {str(path.relative_to(EXAMPLES).with_suffix("")) for path in paths}
    assert names - {"anchor"} == NEW_LAYERS_AND_COLUMNS.keys()  # `anchor` is placed in place
