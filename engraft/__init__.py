"""Teach a model facts through the rows of an n-gram table."""
