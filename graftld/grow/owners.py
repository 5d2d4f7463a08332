"""Who owns which layers, heads, neurons and channels."""

from __future__ import annotations

from itertools import groupby

from graftio.formats.link_map import LIBRARY, Column, Heads, LinkMap, Neurons, NewLayer
from graftld.grow.layout import Layout


def describe(layout: Layout) -> LinkMap:
    shape, host = layout.shape, layout.host
    per_group = shape.heads // shape.kv_heads
    layers, owners = list[NewLayer](), dict[str, set[str]]()
    for number, layer in enumerate(layout.layers):
        heads: list[Heads] = [
            {
                "op": fetch.name,
                "kv_head": group,
                "first": group * per_group,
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
    }
