"""From a circuit to new layers in front of the host."""
