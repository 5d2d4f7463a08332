"""The run-time library that a link builds around its programs."""
