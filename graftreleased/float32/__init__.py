"""The float32 back end: libraries 1 and 2, and deltas of version 1.

Frozen: certificates rebuild their models with it bit for bit, and `tests/released` checks that.
"""
