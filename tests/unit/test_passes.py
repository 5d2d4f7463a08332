"""The linker's passes make a circuit cheaper, and leave what it says."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graftcore.interpreter import Interpreter
from graftcore.linear import TRUE, ZERO, constant, total
from graftcore.opcodes import At, Fetch, Head
from graftld.grow.columns import column_faults, share_columns
from graftld.grow.fusing import fused
from graftld.grow.narrowing import Narrowing
from graftld.grow.packing import packed
from graftld.grow.residue import tenants_of
from graftld.grow.schedule import Room, schedule, schedule_faults
from graftld.grow.tasks import tasks_for
from graftrt.codes import Tree
from graftrt.wiring import DIGIT, TRIT, Wiring

ROOM = Room(kv_heads=2, neurons=500)


def wired():
    """With a table of signs, and a voice."""
    wiring = Wiring(64, voice={"voice": np.ones(3, np.float32)})
    wiring.table("x", [1, -1, 0])
    return wiring, wiring.channel("x", TRIT), wiring.channel("voice", DIGIT)


@given(st.lists(st.integers(0, 2), min_size=1, max_size=12))
def test_a_window_that_two_patterns_read_becomes_two_sums(tokens):
    wiring, x, voice = wired()
    seen = wiring.several("seen", 4, TRIT)
    heads = [Head((own,), ((TRUE, back),)) for back, own in enumerate(seen)]
    wiring.ops.append(Fetch("window", At(4), ((TRUE, 0),), (x,), heads))
    bank = wiring.gates("patterns")
    bank.when(seen, voice)
    bank.when([seen[0], -seen[1], -seen[3]], 2 * voice)
    smaller = fused(wiring)
    assert len(smaller.channels) == len(wiring.channels) - 2
    for text in (tokens, [0] * 4, [1, 2, 1, 0]):
        before, after = (Interpreter(own).run(text)["voice"] for own in (wiring, smaller))
        assert np.array_equal(before, after)


def test_a_sum_that_16_bits_would_round_is_not_stored():
    wiring, x, voice = wired()
    digits = wiring.several("digit", 3, DIGIT)
    wiring.gates("write").when([x], total(digits))
    wiring.gates("read").any(100 * digits[0] + 10 * digits[1] + digits[2], voice)
    assert fused(wiring).channels == wiring.channels


def test_what_is_never_written_takes_its_readers_with_it():
    wiring, x, voice = wired()
    (nothing,) = wiring.look("look", At(1), TRUE, [wiring.channel("unwritten")])
    wiring.gates("dead").when([x, nothing], flag := wiring.channel("flag"))
    wiring.gates("live").when([x, 1 - flag], voice)
    wiring.prune()
    assert [op.name for op in wiring.ops] == ["live"] and wiring.ops[0].reads == ["x"]


def test_two_wide_steps_take_turns_if_a_layer_may_be_added(host):
    wiring, x, voice = wired()
    for name in "ab":
        flags, write, read = wiring.several(name, 40), wiring.gates(name), wiring.gates(name * 2)
        write.when([x], total(flags))
        read.when(flags, voice)
    tasks, tenants = tasks_for(wiring, host.shape), tenants_of(wiring, False)
    schedule(tasks, ROOM)
    assert share_columns(wiring, tasks, tenants, False).count >= 80
    assert not Narrowing(tasks, tenants, ROOM).fit(50, layers=2)
    assert Narrowing(tasks, tenants, ROOM).fit(50, layers=3)
    columns = share_columns(wiring, tasks, tenants, False)
    assert columns.count <= 50 and not [*schedule_faults(tasks)]
    assert not [*column_faults(columns.lives, columns.numbers)]


def test_a_column_is_scrubbed_for_a_multiplier_and_not_for_a_condition(host):
    def columns_and_clearings(reads):
        """Of a chain of flags, and of the table that it starts from."""
        wiring, x, voice = wired()
        chain = [x, *wiring.several("link", 4)]
        for source, target in zip(chain, chain[1:], strict=False):
            reads(wiring.gates("step"), source, target)
        reads(wiring.gates("last"), chain[-1], voice)
        tasks = tasks_for(wiring, host.shape)
        schedule(tasks, ROOM)
        columns = share_columns(wiring, tasks, tenants_of(wiring, False), False)
        return columns.count, sum(name == "x" for _, name, _ in columns.clearings)

    assert columns_and_clearings(lambda bank, source, target: bank.when([source], target)) == (1, 1)
    assert columns_and_clearings(lambda bank, source, to: bank.kink(TRUE, to, source)) == (2, 2)


def test_parts_of_one_fetch_share_their_keys_again():
    values, keys = [constant(1), constant(2)], ((TRUE, 0),)
    heads = [Head((constant(n),), ((TRUE, n),)) for n in range(1, 7)]
    parts = [Fetch("a", At(8), keys, (values[n],), heads[3 * n : 3 * n + 3]) for n in range(2)]
    (joined,), per_group = packed(parts, 64)
    assert per_group == 6 and joined.heads[4].writes == (ZERO, constant(5))
    assert len(packed(parts, 1)[0]) == 2


@given(st.lists(st.integers(0, 3), min_size=2, max_size=40))
def test_changes_down_a_tree_give_each_thing_its_value(values):
    tree = Tree(range(len(values)))
    changes = tree.changes(values, lambda value: value > 0, 0)
    for thing, point in tree.points.items():
        signs = [*map(constant, point)]
        own = [new - old for branch, old, new in changes if tree.holds(branch, signs) == TRUE]
        assert sum(own) == values[thing]
    assert len(tree.changes([1] * len(values), bool, 0)) == 1
