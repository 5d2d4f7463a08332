"""Each opcode on a stock layer's weights, against its plain meaning; and the five fits."""

import numpy as np
import pytest
import torch
from helpers import Stock

from graftc.inplace import fits, opcodes, patterns
from graftcore.opcodes import At, Latest
from graftcore.surgery import Site, Surgery, by_tensor, install, restore
from graftrt.kernels import solve

ONE, GATE, VALUE, KEY, QUERY, OUT = np.eye(64)[:6]
TOKENS = 24


class Layer:
    """One layer of the tiny model, fed states whose first columns are the test's own."""

    def __init__(self, base, shape):
        self.model, self.shape = Stock(base, dtype=torch.float32).model.requires_grad_(False), shape
        self.block, self.sites = self.model.model.layers[0], []

    def edit(self, edits):
        for kind, index, mode, values in edits:
            place = Site("test", 0, kind, index, mode, values, values)
            known = [site.original for site in self.sites if site.slice == place.slice]
            original = known[0] if known else place.of(self.matrix(place)).numpy().copy()
            self.sites.append(Site("test", 0, kind, index, mode, values.astype("f4"), original))
        for sites in by_tensor([Surgery(tuple(self.sites), ())]).values():
            install(self.matrix(sites[0]), sites)

    def matrix(self, site):
        return self.model.get_parameter(site.tensor).data

    def mlp(self, states):
        return self.block.mlp(torch.tensor(states, dtype=torch.float32)).numpy()

    def attention(self, states):
        inputs = torch.tensor(states, dtype=torch.float32)[None]
        rotation = self.model.model.rotary_emb(inputs, torch.arange(len(states))[None])
        return self.block.self_attn(inputs, rotation, None)[0][0].numpy()


@pytest.fixture
def layer(base, host):
    return Layer(base, host.shape)


def states(noise=1.0, **columns):
    """The host's own activity lies in the other columns."""
    rows = np.random.default_rng(0).normal(size=(TOKENS, 64)) * noise
    rows[:, :6] = 0
    directions = {"gate": GATE, "value": VALUE, "key": KEY, "query": QUERY}
    return rows + ONE + sum(np.outer(values, directions[name]) for name, values in columns.items())


def written_by(layer, edits, inputs):
    """What the neurons write, beside a layer in which they are silent."""
    layer.edit([(kind, index, mode, 0 * values) for kind, index, mode, values in edits])
    silent = layer.mlp(inputs)
    layer.edit(edits)
    return layer.mlp(inputs) - silent


GATES, VALUES = np.tile([-9.0, -1, 1, 5], 6), np.linspace(-3, 3, TOKENS)


@pytest.mark.parametrize(
    ("read", "value"), [(ONE, 1), (VALUE, VALUES)], ids=["step", "gated_linear"]
)
def test_a_pair_writes_its_value_where_its_gate_is_on(layer, read, value):
    edits = opcodes.gated_linear((3, 40), 40 * GATE, ONE, read, OUT)
    written = written_by(layer, edits, states(gate=GATES, value=VALUES))
    assert np.allclose(written, np.outer((GATES > 0) * value, OUT), atol=1e-3)


def test_kink(layer):
    written = written_by(
        layer, opcodes.kink(7, VALUE - 0.5 * ONE, ONE, OUT, 400), states(value=VALUES)
    )
    assert np.allclose(written, np.outer(np.maximum(VALUES - 0.5, 0), OUT), atol=1e-3)


def switches(shape, head, kernel, shift):
    key = patterns.key_for(np.ones(len(shape.frequencies)))
    query = patterns.query_for(key, kernel, shift, shape.frequencies, 256)
    group = head // (shape.heads // shape.kv_heads)
    return opcodes.switch("k", group, KEY, 500 * key) + opcodes.switch("q", head, QUERY, 50 * query)


KEYS, QUERIES = np.isin(range(TOKENS), [2, 5, 9, 16]), np.isin(range(TOKENS), [5, 8, 12, 19])


@pytest.mark.parametrize(
    ("kernel", "shift", "chosen"), [(At(8), 3, [2, 5, 9, 16]), (Latest(8), 0, [5, 5, 9, 16])]
)
@pytest.mark.parametrize("opcode", ["vtake", "vadd"])
def test_a_switched_head_fetches_the_value_of_its_key(layer, kernel, shift, chosen, opcode):
    shape, write = layer.shape, 1e6 * OUT
    carry = (
        opcodes.vtake(shape, 3, 10, VALUE, write)
        if opcode == "vtake"
        else opcodes.vadd(shape, 3, 10, VALUE, write, 1e3)
    )
    layer.edit(switches(shape, 3, kernel, shift) + carry)
    fetched = layer.attention(states(key=KEYS, query=QUERIES, value=VALUES)) @ OUT / 1e6
    assert np.allclose(fetched[QUERIES], VALUES[chosen], atol=0.01)


def test_a_borrowed_head_does_its_own_work_while_the_flags_are_off(layer):
    inputs = states()
    before = layer.attention(inputs)
    layer.edit(
        switches(layer.shape, 3, Latest(8), 0) + opcodes.vadd(layer.shape, 3, 10, VALUE, OUT, 1e5)
    )
    assert np.allclose(layer.attention(inputs), before, atol=1e-4)
    assert not np.allclose(layer.attention(states(key=KEYS, query=QUERIES)), before, atol=0.1)
    for site in layer.sites:
        restore(layer.matrix(site), [site])
    assert np.array_equal(layer.attention(inputs), before)


@pytest.mark.parametrize(
    ("take", "number", "heads"), [(opcodes.head_take, 2, [2]), (opcodes.group_kv, 1, [2, 3])]
)
def test_a_taken_head_is_silent_and_then_attends_evenly(layer, take, number, heads):
    inputs, outputs = states(value=VALUES), []
    with layer.block.self_attn.o_proj.register_forward_pre_hook(
        lambda _, x: outputs.append(x[0][0])
    ):
        layer.attention(inputs)
    outputs[0].view(TOKENS, 8, -1)[:, heads] = 0
    without = layer.block.self_attn.o_proj(outputs[0]).numpy()
    layer.edit(take(layer.shape, number))
    assert np.allclose(layer.attention(inputs), without, atol=1e-5)
    layer.edit(opcodes.vtake(layer.shape, 2, 0, VALUE, 1e6 * OUT))
    means = np.cumsum(VALUES) / np.arange(1, TOKENS + 1)
    assert np.allclose(layer.attention(inputs) @ OUT / 1e6, means, atol=0.01)


@pytest.fixture
def cloud():
    """Turned at random: loud noise, a constant, and one direction that is almost unused."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    points = rng.normal(size=(2000, 16)) * [0.01, 0.02, 0.1, *[3] * 13] + 5 * np.eye(16)[2]
    return points @ axes, axes


def test_the_constant_and_the_quiet_direction(cloud):
    points, axes = cloud
    assert np.abs(points @ fits.constant_read(points, np.zeros(2000, bool)) - 1).max() < 0.1
    assert abs(fits.quiet_direction(points, []) @ axes[0]) > 0.99
    assert abs(fits.quiet_direction(points, [axes[0]]) @ axes[1]) > 0.99


def test_a_read_sees_the_signal_and_little_of_the_host(cloud):
    points, axes = cloud
    values = (np.arange(2000) % 4 == 0) * np.linspace(1, 2, 2000)
    signal = axes[0] + axes[5]  # half of it lies in a loud direction, which the read must ignore
    mixed = points + np.outer(values, signal)
    assert np.abs(mixed @ fits.signal_read(mixed, values) - values).max() < 0.1
    assert np.abs(mixed @ signal / 2 - values).max() > 1


def test_a_detector_keeps_its_margins_or_gives_up(cloud):
    points, axes = cloud
    apart = points[np.abs(points @ axes[7] - 1) > 0.5]
    on = apart @ axes[7] > 1
    scores = apart @ fits.detector(apart, on)
    assert scores[on].min() > 0.999 and scores[~on].max() < -0.999
    assert fits.detector(points, np.arange(2000) % 2 == 0) is None


@pytest.mark.parametrize(("kernel", "shift"), [(At(8), 3), (Latest(8), 0)])
def test_the_cone_program_leads_by_more_than_least_squares(host, kernel, shift):
    frequencies, back = host.shape.frequencies, np.arange(256)
    key = patterns.key_for(patterns.amplitudes(kernel, frequencies, 256))
    query = patterns.query_for(key, kernel, shift, frequencies, 256)
    waves = (query[:32] + 1j * query[32:]) * key[:32]
    scores = (np.exp(1j * np.outer(back, frequencies)) @ waves).real
    assert scores[shift] - np.delete(scores, shift).max() > 0.99
    plain = solve(kernel, frequencies, 256)
    assert np.linalg.norm(query) * np.linalg.norm(key) < abs(plain.amplitudes).sum() / plain.margin


def test_a_detector_turns_away_from_the_noise_that_it_is_shown():
    points, on = np.array([[1.0, 0.3], [-1.0, -0.3]]), np.array([True, False])
    noise = np.outer(np.linspace(-1, 1, 9), [1.0, 0.0])
    plain, wary = fits.detector(points, on), fits.detector(points, on, noise=noise)
    assert np.allclose(points @ wary, [1, -1]) and abs(wary[0]) < 0.7 * abs(plain[0])
