"""What the four tools share: opcodes, typed expressions, the kinds of program, and errors."""

from graftcore import moved

__version__ = "0.1.0"

moved.install()
