"""What the graft tools share: opcodes, file formats, model families and diagnostics."""

__version__ = "0.1.0"
