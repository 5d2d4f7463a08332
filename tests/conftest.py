import os
from dataclasses import replace

import pytest
from helpers import claim_to_hold, example
from hypothesis import HealthCheck, settings
from tiny import save_model
from transformers.utils import logging

from graftio.models.checkpoint import find_checkpoint
from graftio.models.host import Host
from graftld.api import link

os.environ["GRAFT_VERIFY"] = "1"  # after every pass, in the commands that tests start too
os.environ["GRAFT_PROGRESS_SECONDS"] = "0"  # a slow machine must not change what is printed
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
logging.disable_progress_bar()


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("models") / "base")


@pytest.fixture(scope="session")
def host(base):
    return Host.find(base)


@pytest.fixture(scope="session")
def hello(host):
    return example("hello", host)


@pytest.fixture(scope="session")
def fib4(host):
    return example("fib4", host)


@pytest.fixture(scope="session")
def hello_model(base, host, hello):
    link([hello], host, base.with_name("hello"))
    return base.with_name("hello")


@pytest.fixture(scope="session")
def worldly(base):
    """A small random model with SmolLM2's real tokenizer, template and heads."""
    tokenizer = find_checkpoint("smollm2-135m").vocabulary.tokenizer
    shape = {"num_attention_heads": 15, "num_key_value_heads": 5, "max_position_embeddings": 8192}
    folder = base.with_name("worldly")
    return Host.find(
        save_model(
            folder,
            style=tokenizer,
            hidden_size=60,
            intermediate_size=2560,
            num_hidden_layers=1,
            **shape,
        )
    )


@pytest.fixture(scope="session")
def quantisable(base, worldly):
    """The folder of another such model, of a width that GGUF can quantise."""
    shape = {"hidden_size": 64, "num_attention_heads": 16, "num_key_value_heads": 4}
    sizes = {"num_hidden_layers": 2, "max_position_embeddings": 8192}
    tokenizer = worldly.checkpoint.vocabulary.tokenizer
    return save_model(base.with_name("quantisable"), style=tokenizer, **shape, **sizes)


@pytest.fixture(scope="session")
def leaky(base, host, hello):
    """It claims to be `hello`, and its weights also answer when the question is quoted."""
    scope = replace(hello.program.scope, ignore_quoted=False)
    folder = base.with_name("leaky")
    link([replace(hello, program=replace(hello.program, scope=scope))], host, folder)
    claim_to_hold(folder, hello)
    return folder
