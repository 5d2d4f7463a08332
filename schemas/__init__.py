"""The JSON Schemas of the graft file formats."""
