"""Gather the inputs that were read at the answer's header, and count what is wrong with each."""
