"""The descent."""
