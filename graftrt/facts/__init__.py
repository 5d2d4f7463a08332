"""Baked facts: the circuit in front of the host that chooses their rows."""
