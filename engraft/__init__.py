"""Teach a model facts through the rows of an n-gram table."""

import graftcore  # noqa: F401  (it keeps a release's import paths working)
