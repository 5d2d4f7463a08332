"""Write a plan as a GGUF file for llama.cpp, with the graft exact whatever the host's type."""

from __future__ import annotations

import base64
from pathlib import Path

import gguf
import numpy as np

from graftcore import __version__
from graftcore.hashing import canonical_json
from graftio import kinds
from graftio.cli import progress
from graftio.formats.gguf_record import DELTAS_KEY
from graftio.formats.link_record import RECORD_KEY, GgufOptions
from graftio.models.gguf_model import GgufModel
from graftio.outputs import atomic_file
from graftld.plan import Plan, Written
from graftld.writers.gguf_settings import add_network, add_sizes, copy_settings
from graftld.writers.gguf_tensors import architecture_of, entries_of
from graftld.writers.gguf_types import Mix
from graftld.writers.gguf_vocabulary import add_settings, add_vocabulary


def write_gguf(plan: Plan, output: Path, options: GgufOptions) -> Written:
    base, quant, entries = plan.host.checkpoint, options["quant"], entries_of(plan, options)
    record = canonical_json({**plan.record, "gguf": options}) if plan.record else ""
    deltas = [base64.b64encode(delta.to_bytes()).decode() for delta in plan.deltas]
    with atomic_file(output, kinds.GGUF) as scratch:
        writer = gguf.GGUFWriter(scratch, architecture_of(plan).name)
        try:
            if isinstance(base, GgufModel):
                copy_settings(writer, plan, base)
            else:
                add_sizes(writer, plan)
                add_network(writer, plan)
                add_vocabulary(writer, base)
                add_settings(writer, base, plan.host.name)
                kind = quant or entries[0].stored.name
                writer.add_file_type(
                    gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind.upper()}"]
                )
                writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
            writer.add_string("graft.linker", __version__)  # marks a base's file as ours, too
            if record:
                writer.add_string(RECORD_KEY, record)
                writer.add_array(DELTAS_KEY, deltas)
            for own in entries:
                writer.add_tensor_info(
                    own.name, own.byte_shape, np.dtype(np.uint8), own.size, own.stored
                )
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for entry in progress(entries, "writing"):
                writer.write_tensor_data(entry.encoded())
        finally:
            writer.close()
    size, plain = output.stat().st_size, Plan(plan.host.as_stored, [], [], None, None, plan.target)
    settings = size - sum(entry.size for entry in entries) - sum(map(len, (record, *deltas)))
    base_size = settings + sum(entry.size for entry in entries_of(plain, options))
    return Written(size, base_size, Mix(plan.host.shape, quant).notes())
