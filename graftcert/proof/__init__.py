"""Prove from the weights that the host is untouched wherever the graft's output is zero.

A reader must be able to trust this package alone, so it uses nothing else of graft but its errors.
"""
