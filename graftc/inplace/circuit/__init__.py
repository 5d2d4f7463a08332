"""Formulas on the host's own weights. `docs/inplace.md` describes the circuit."""
