"""The scheduler gives each opcode a layer."""

import pytest

from graftcore.channels import FLAG
from graftcore.opcodes import Circuit
from graftld.grow.schedule import Room, schedule, schedule_faults
from graftld.grow.tasks import tasks_for


def layers_of(banks, room, host):
    """Each bank is (name, what it reads, its neurons), and writes the channel of its name."""
    circuit = Circuit(4)
    channels = {"x": circuit.table("x", [0, 1, 0, 1])}
    for name, source, neurons in banks:
        channels[name], bank = circuit.declare(name, FLAG, "test"), circuit.bank(name)
        for step in range(neurons):
            bank.kink(channels[source] - step, channels[name])
    tasks = tasks_for(circuit, host.shape)
    schedule(tasks, Room(kv_heads=1, neurons=room))
    assert not list(schedule_faults(tasks))
    return [(task.op.name, task.layer) for task in tasks]


@pytest.mark.parametrize(("room", "layers"), [(8, [0, 0, 1]), (4, [0, 1, 2])])
def test_a_full_layer_takes_the_longest_chain_first(host, room, layers):
    banks = [("alone", "x", 3), ("first", "x", 3), ("second", "first", 3)]
    found = dict(layers_of(banks, room, host))
    assert found["first"] == 0 and sorted(found.values()) == sorted(layers)


def test_a_large_bank_is_split_and_its_reader_waits_for_every_piece(host):
    found = layers_of([("wide", "x", 600), ("reader", "wide", 1)], 256, host)
    assert found == [("wide", 0), ("wide", 1), ("wide", 2), ("reader", 3)]
