"""Benchmarks. Run them with `make bench`, or one at a time with `python -m bench NAME`."""
