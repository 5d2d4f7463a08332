"""Find texts in a turn, for an answer to copy."""
