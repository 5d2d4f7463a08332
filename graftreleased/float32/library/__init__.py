"""The run-time library of the `grow` placement, built once around all programs of a link."""
