"""The front end: from a source or a sheet to a checked program. It needs no model."""
