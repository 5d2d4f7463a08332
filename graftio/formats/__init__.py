"""The files that graft reads and writes."""
