"""Resolve a link: which programs are in it, whether they may be, and the model that results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from graftcore import __version__
from graftcore.errors import Diagnostic, raise_all
from graftcore.families import Role, Shape
from graftcore.programs import GrowProgram, InPlaceProgram
from graftcore.surgery import Site, by_tensor, install
from graftfront.recipes import with_program
from graftio.formats.delta import Delta, surgeries_in
from graftio.formats.link_map import HostEdit, LinkMap
from graftio.formats.link_record import RECORD_VERSION, LinkRecord, Size
from graftio.models.config import with_dtype
from graftio.models.host import Host
from graftio.models.tensors import Lazy
from graftld import rules, trials
from graftld.grow.grown import Grown
from graftld.grow.layout import padding_alone
from graftld.grow.place import place
from graftld.grow.target import CHECKPOINT, Target
from graftld.rules import Named
from graftld.surgery_rules import check_surgeries
from graftrt.assemble import Assembly
from graftrt.simulator import Simulator

_IN_PLACE_REACH = 2048


@dataclass(frozen=True)
class Written:
    size: int  # in bytes
    base_size: int  # of the base, written alike
    notes: Sequence[str] = ()


@dataclass
class Plan:
    """A model that is settled but not yet written. With no deltas, it is the base."""

    host: Host
    deltas: list[Delta]
    priority: list[str]
    grown: Grown | None
    assembly: Assembly | None
    target: Target
    written: Written | None = None
    rehearsal: Sequence[Diagnostic] = ()  # what was amiss on the real weights

    @cached_property
    def findings(self) -> list[Diagnostic]:
        """Calls that no server will parse, tests that fail, and questions that others take."""
        unparsed = list(rules.check_calls(self.host, [delta.program for delta in self.deltas]))
        if not (self.assembly and self.assembly.arbiter):
            return unparsed
        return [
            *unparsed,
            *trials.failed_tests(self.simulator, self.deltas),
            *trials.taken_questions(self.simulator, self.priority),
        ]

    @cached_property
    def simulator(self) -> Simulator:
        speaking = [d.program for d in self.deltas if isinstance(d.program, GrowProgram)]
        return Simulator(speaking, self.host.checkpoint.vocabulary, assembly=self.assembly)

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        return self.widened.tensors(self._edited) if self.widened else self._edited

    @property
    def shape(self) -> Shape:
        return self.widened.shape if self.widened else self.host.shape

    @cached_property
    def widened(self) -> Grown | None:
        """Even with no new layers, K-quants may need more columns."""
        if self.grown or not self.host.shape.width % (self.target.block or 1):
            return self.grown
        return Grown(self.host, padding_alone(self.host.shape, self.target))

    @cached_property
    def edited(self) -> dict[str, list[Site]]:
        """The base's tensors that deltas change in place."""
        return by_tensor(surgeries_in(self.deltas).values())

    @cached_property
    def _edited(self) -> dict[str, Lazy]:
        tensors = dict(self.host.tensors)
        for name, sites in self.edited.items():
            wide = tensors[name].corner(tensors[name].shape, "F32")
            tensors[name] = wide.changed(partial(install, sites=sites))
        return tensors

    def config(self) -> dict[str, Any]:
        config = self.grown.config() if self.grown else self.host.config
        is_half = "float16" in (config.get("dtype"), config.get("torch_dtype"))
        is_unfit = self.grown and is_half and "float16" not in self.shape.family.dtypes
        return with_dtype(config, "float32") if self.edited or is_unfit else config

    @cached_property
    def record(self) -> LinkRecord | None:
        if not self.deltas:
            return None
        host, grown = self.host, self.grown
        context = grown.context if grown else host.shape.positions
        reach = grown.reach if grown else min(_IN_PLACE_REACH, context // 2)
        retyped = (Role("embedding").name(), Role("head").name(), *self.edited)
        skipped = Role("head").name() if host.shape.tied else ""

        def size(tensors: dict[str, Lazy], shape: Shape) -> Size:
            parameters = sum(tensor.size for name, tensor in tensors.items() if name != skipped)
            return {
                "parameters": parameters,
                "width": shape.width,
                "layers": shape.layers,
                "neurons": shape.neurons,
            }

        link_map: LinkMap = grown.describe() if grown else {"layers": []}
        if self.edited:
            link_map["edits"] = _edits(self.deltas)
        return {
            "graft_link": RECORD_VERSION,
            "linker": __version__,
            "base": {
                # A local folder's name must not change the bytes, so a delta's word is taken.
                "model": host.name if "/" in host.name else self.deltas[0].measured["model"],
                "weights_sha256": host.weights_sha256,
                "dtypes": {
                    name: tensor.dtype
                    for name in retyped
                    if (tensor := host.tensors.get(name)) and not tensor.is_quantised
                },
                "files": host.checkpoint.companion_digests,
            },
            "programs": [
                {"name": d.program.name, "version": d.program.version, "sha256": d.sha256}
                for d in self.deltas
            ],
            "priority": self.priority,
            "host_layers": grown.host_layers if grown else list(range(host.shape.layers)),
            "context": context,
            "reach": min(reach, host.shape.window or context),
            "dtypes": list(host.shape.family.dtypes) if grown and not self.edited else ["float32"],
            "size": {
                "base": size(host.as_stored.tensors, host.shape),
                "linked": size(self.tensors, self.shape),
            },
            "map": link_map,
        }


def _edits(deltas: Sequence[Delta]) -> list[HostEdit]:
    edits: dict[tuple[str, str, int, str, str], list[int]] = {}
    for name, surgery in surgeries_in(deltas).items():
        for site in surgery.sites:
            key = name, site.instruction, site.layer, site.kind, site.mode
            edits.setdefault(key, []).append(site.index)
    return [
        HostEdit(owner=name, instruction=step, layer=layer, matrix=kind, mode=mode, slices=slices)
        for (name, step, layer, kind, mode), slices in edits.items()
    ]


def plan_link(
    host: Host,
    deltas: Sequence[Named],
    priority: Sequence[str] = (),
    undo: Sequence[str] = (),
    target: Target = CHECKPOINT,
) -> Plan:
    """Every link starts again from the base, so its result depends only on what ends up in it."""
    held = {delta.program.name: delta for delta in host.deltas}
    problems = [
        Diagnostic(
            f"{host.checkpoint.name} holds no graft named `{name}`",
            fix=f"name one of {', '.join(held)}" if held else "pass a linked model with --model",
        )
        for name in undo
        if name not in held
    ]
    leaving = {*undo, *(delta.program.name for _, delta in deltas)}
    staying = [(host.checkpoint.name, delta) for name, delta in held.items() if name not in leaving]
    distinct = {delta.sha256: (file, with_program(delta)) for file, delta in (*staying, *deltas)}
    linked = sorted(distinct.values(), key=lambda named: (named[1].program.name, named[1].sha256))
    programs = {delta.program.name: delta.program for _, delta in linked}
    problems += [
        Diagnostic(
            f"--priority names `{name}`, which is not in the link", fix=f"use {', '.join(programs)}"
        )
        for name in priority
        if name not in programs
    ]
    earlier = host.record["priority"] if host.record else []
    ranked = [name for name in dict.fromkeys([*priority, *earlier]) if name in programs]
    problems += rules.check_target(host, linked)
    problems += rules.check_owners(linked, ranked)
    problems += rules.check_tables(host, linked)
    problems += check_surgeries(host, linked)
    problems += rules.check_imports(list(programs.values()))
    raise_all(problems)

    # The set of programs is now final.
    ordered = [programs[name] for name in dict.fromkeys([*ranked, *programs])]
    ordered = [program for program in ordered if not isinstance(program, InPlaceProgram)]
    layout, assembly = place(host, ordered, target, ranked) if ordered else (None, None)
    grown = Grown(host, layout) if layout else None
    return Plan(host, [delta for _, delta in linked], ranked, grown, assembly, target)
