"""Resolve a link: which programs are in it, whether they may be, and the model that results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from graftc.api import program_for
from graftc.grow.simulator import Simulator
from graftcore.errors import Diagnostic, raise_all
from graftcore.families import Role
from graftcore.programs import GrowProgram, InPlaceProgram
from graftcore.surgery import Site, by_tensor, install
from graftio.formats.delta import Delta, surgeries_in
from graftio.formats.lowered import Lowered
from graftio.models.config import with_dtype
from graftio.models.host import Host
from graftio.models.tensors import Lazy
from graftld import libraries, linkmap, rules, trials
from graftld.grow.grown import Grown as PortableGrown
from graftld.libraries import Grown
from graftld.rules import Named
from graftld.surgery_rules import check_surgeries
from graftreleased.float32.linker.rules import check_program
from graftrt import LIBRARY_VERSION

RECORD_VERSION = 1
INSIDE_VERSION = 2  # with layers or edits inside the host, which an older graft would miss
_IN_PLACE_REACH = 2048


@dataclass
class Plan:
    """A model that is settled but not yet written. With no deltas, it is the base."""

    host: Host
    deltas: list[Delta]
    priority: list[str]
    grown: Grown | None
    library: int = LIBRARY_VERSION

    @cached_property
    def findings(self) -> list[Diagnostic]:
        """Tests that fail on the whole link, and questions that another program takes."""
        if not isinstance(self.grown, PortableGrown) or not self.grown.assembly.arbiter:
            return []
        programs = [program_for(delta, self.library) for delta in self.deltas]
        speaking = [program for program in programs if isinstance(program, GrowProgram)]
        simulator = Simulator(
            speaking, self.host.checkpoint.vocabulary, assembly=self.grown.assembly
        )
        return [
            *trials.failed_tests(simulator, self.deltas),
            *trials.taken_questions(simulator, self.priority),
        ]

    @cached_property
    def tensors(self) -> dict[str, Lazy]:
        return self.grown.tensors(self._edited) if self.grown else self._edited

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

    @property
    def needs_float32(self) -> bool:
        return bool(self.edited) or (self.grown is not None and self.grown.dtypes == ["float32"])

    def config(self) -> dict[str, Any]:
        config = self.grown.config() if self.grown else self.host.config
        return with_dtype(config, "float32") if self.needs_float32 else config

    @cached_property
    def record(self) -> dict[str, Any] | None:
        if not self.deltas:
            return None
        host, grown = self.host, self.grown
        context = grown.context if grown else host.shape.positions
        reach = grown.reach if grown else min(_IN_PLACE_REACH, context // 2)
        retyped = (Role("embedding").name(), Role("head").name(), *self.edited)
        skipped = Role("head").name() if host.shape.tied else ""

        def size(tensors: dict[str, Lazy], shape: Any) -> dict[str, int]:
            parameters = sum(tensor.size for name, tensor in tensors.items() if name != skipped)
            return {
                "parameters": parameters,
                "width": shape.width,
                "layers": shape.layers,
                "neurons": shape.neurons,
            }

        version: dict[str, Any] = {"graft_link": RECORD_VERSION}
        layers = grown.host_layers if grown else list(range(host.shape.layers))
        if self.edited or (grown and grown.layout.inserted):
            version = {"graft_link": INSIDE_VERSION, "host_layers": layers}
        return version | {
            "library": self.library,
            "base": {
                # A local folder's name must not change the bytes, so a delta's word is taken.
                "model": host.name if "/" in host.name else self.deltas[0].measured["model"],
                "weights_sha256": host.weights_sha256,
                "dtypes": {
                    name: host.tensors[name].dtype for name in retyped if name in host.tensors
                },
            },
            "programs": [
                {"name": d.program.name, "version": d.program.version, "sha256": d.sha256}
                for d in self.deltas
            ],
            "priority": self.priority,
            "context": context,
            "reach": min(reach, host.shape.window or context),
            "dtypes": list(grown.dtypes) if grown and not self.edited else ["float32"],
            "size": {
                "base": size(host.tensors, host.shape),
                "linked": size(self.tensors, grown.shape if grown else host.shape),
            },
            "map": (grown.describe() if grown else {"layers": []})
            | linkmap.describe_edits(self.deltas),
        }


def plan_link(
    host: Host,
    deltas: Sequence[Named],
    priority: Sequence[str] = (),
    undo: Sequence[str] = (),
    multiple: int = 1,
    library: int = LIBRARY_VERSION,
) -> Plan:
    """Every link starts again from the base, so its result depends only on what ends up in it."""
    libraries.require_known(library)
    if host.record:
        libraries.require_known(host.record["library"], host.checkpoint.name)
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
    distinct = {delta.sha256: (file, delta) for file, delta in (*staying, *deltas)}
    linked = sorted(distinct.values(), key=lambda named: (named[1].program.name, named[1].sha256))
    programs = {delta.program.name: program_for(delta, library) for _, delta in linked}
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
    for file, delta in linked:
        if isinstance(program := programs[delta.program.name], Lowered):
            problems += check_program(file, program)
    raise_all(problems)

    # The set of programs is now final.
    ordered = [programs[name] for name in dict.fromkeys([*ranked, *programs])]
    ordered = [program for program in ordered if not isinstance(program, InPlaceProgram)]
    grown = libraries.grow(host, ordered, multiple, library, ranked) if ordered else None
    return Plan(host, [delta for _, delta in linked], ranked, grown, library)
