"""What each example adds to SmolLM2-135M. A figure that changes here must be a decision."""

import pytest
from tiny import EXAMPLES

from graftfront.loader import Loader
from graftio.models.host import Host
from graftld.grow.place import place

pytestmark = [pytest.mark.real, pytest.mark.slow]

NEW_LAYERS_AND_COLUMNS = {
    "bmi": (45, 360),
    "egfr": (54, 369),
    "faq": (12, 162),
    "fib4": (47, 378),
    "hello": (4, 81),
    "gas": (11, 72),
    "identity": (12, 189),
    "loan": (63, 360),
    "meld": (55, 396),
    "mortality": (55, 486),
    "phenoage": (44, 486),
    "temperature": (32, 360),
    "values/curb65": (38, 378),
    "values/delivery": (36, 396),
    "values/isbn": (27, 225),
    "values/prices": (37, 405),
    "values/returns": (49, 333),
    "values/wells": (32, 369),
}


@pytest.fixture(scope="module")
def smollm2():
    return Host.find("smollm2-135m")


@pytest.mark.parametrize("name", NEW_LAYERS_AND_COLUMNS)
def test_an_example_keeps_its_size(smollm2, name):
    layout, _ = place(smollm2, [Loader().read(EXAMPLES / f"{name}.graft").program])
    size = len(layout.layers), layout.shape.width - layout.host.width
    assert size == NEW_LAYERS_AND_COLUMNS[name]


def test_every_example_that_adds_layers_is_listed():
    paths = [*EXAMPLES.glob("*.graft"), *EXAMPLES.glob("values/*.graft")]
    names = {str(path.relative_to(EXAMPLES).with_suffix("")) for path in paths}
    assert names - {"anchor"} == NEW_LAYERS_AND_COLUMNS.keys()  # `anchor` is placed in place
