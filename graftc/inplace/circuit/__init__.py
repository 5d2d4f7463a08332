"""Formulas on the host's own weights. `docs/internals/inplace.md` describes the circuit."""
