"""The graft certifier."""
