"""The `inplace` placement: a program on the host's own neurons and heads."""
