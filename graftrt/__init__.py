"""The run-time library that a link builds around its programs."""

# Raised whenever the same deltas would link to other weights. `graftreleased` keeps earlier ones.
LIBRARY_VERSION = 3
