"""The models that take an overlay."""
