"""The linked models that can be certified."""
