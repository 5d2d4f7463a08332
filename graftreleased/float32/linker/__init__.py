"""From a circuit to the weights of a grown model."""
