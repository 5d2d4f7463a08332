"""The graft linker."""
