"""What the four tools share: opcodes, typed expressions, the kinds of program, and errors."""

__version__ = "0.2.0"
