"""Who owns which layers, heads, neurons and channels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby

from graftio.formats.link_map import LIBRARY, Column, Cost, Heads, LinkMap, Neurons, NewLayer
from graftld.grow.layout import Layout

FEATURES = {  # by instruction
    **dict.fromkeys(("pins", "shift"), "seeing tokens"),
    **dict.fromkeys(("anchor", "flag"), "finding the question"),
    **dict.fromkeys(("bits", "bind"), "reading values"),
    "read": "gathering inputs",
    **dict.fromkeys(("let", "digits"), "arithmetic"),
    "emit": "speaking",
    "lookup": "facts",
}


def describe(layout: Layout) -> LinkMap:
    shape, host = layout.shape, layout.host
    layers, owners = list[NewLayer](), dict[str, set[str]]()
    for number, layer in enumerate(layout.layers):
        heads: list[Heads] = [
            {
                "op": fetch.name,
                "kv_head": group,
                "first": group * layer.per_group,
                "count": len(fetch.heads),
            }
            for group, fetch in enumerate(layer.fetches)
        ]
        neurons, first = list[Neurons](), 0
        named = [
            ((bank.name.rstrip("0123456789 "), neuron.owners or (LIBRARY,)), neuron)
            for bank in layer.banks
            for neuron in bank.neurons
        ]
        for (op, names), run in groupby(named, key=lambda entry: entry[0]):
            written = [neuron.down for _, neuron in run]
            neurons.append({"op": op, "owners": names, "first": first, "count": len(written)})
            first += len(written)
            for name in {name for down in written for name in down.terms}:
                owners.setdefault(name, set()).update(names)
        layers.append({"layer": number, "heads": heads, "neurons": neurons})
    front = len(layers)
    for number, rows in layout.inserted.items():
        neurons, first = [], 0
        for owner, some in groupby(rows, key=lambda row: row.owner):
            count = len(list(some))
            neurons.append({"op": "rows", "owners": (owner,), "first": first, "count": count})
            first += count
        layers.append({"layer": number, "heads": [], "neurons": neurons})
    channels: list[Column] = []
    for name, column in sorted(layout.columns.items(), key=lambda item: (item[1], item[0])):
        life = layout.lives.get(name)
        span = [max(life.written, 0) // 2, life.cleared // 2] if life else [0, layers[-1]["layer"]]
        programs = sorted(owners.get(name, set()) - {LIBRARY})
        channels.append(
            {"name": name, "column": column, "layers": span, "owners": programs or [LIBRARY]}
        )
    return {
        "host": {"layers": [front, shape.layers - 1], "columns": [0, host.width - 1]},
        "free": {"heads": shape.heads, "neurons": shape.neurons},
        "ballast": sorted(layout.ballast),
        "layers": layers,
        "channels": channels,
        "costs": _costs(layout),
    }


def _costs(layout: Layout) -> list[Cost]:
    """A head or a neuron belongs to the feature of what it writes."""
    circuit, costs = layout.circuit, dict[tuple[str, str], Cost]()
    live = defaultdict[tuple[str, str], Counter[int]](Counter)

    def cost(owners: Iterable[str], name: str, layer: int) -> Cost:
        key = ", ".join(sorted(owners)) or LIBRARY, FEATURES[circuit.instructions[name]]
        empty = Cost(
            owner=key[0], feature=key[1], layers=[layer, layer], columns=0, heads=0, neurons=0
        )
        own = costs.setdefault(key, empty)
        own["layers"] = [min(own["layers"][0], layer), max(own["layers"][1], layer)]
        return own

    for number, layer in enumerate(layout.layers):
        for fetch in layer.fetches:
            cost((), fetch.writes[0], number)["heads"] += len(fetch.heads)
        written = Counter((n.owners, next(iter(n.down.terms))) for n in layer.neurons if n.down)
        for (owners, name), count in written.items():
            cost(owners, name, number)["neurons"] += count
    for number, rows in layout.inserted.items():
        for row in rows:
            cost([row.owner], row.gate.channels[0], number)["neurons"] += 1
    for name, life in layout.lives.items():
        own = cost(life.programs, name, life.cleared // 2)
        live[own["owner"], own["feature"]].update(
            range((life.written + 1) // 2, life.cleared // 2 + 1)
        )
    for key, counts in live.items():
        costs[key]["columns"] = max(counts.values(), default=0)
    return sorted(costs.values(), key=lambda own: (own["owner"], own["layers"]))
