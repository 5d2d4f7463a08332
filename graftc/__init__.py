"""The graft compiler."""
