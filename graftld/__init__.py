"""The graft linker."""

import graftcore  # noqa: F401  (it keeps a release's import paths working)
