"""The attention solver lives in `graftcore.kernels`; programs may still import it from here."""

from graftcore.kernels import Solution, solve

__all__ = ["Solution", "solve"]
