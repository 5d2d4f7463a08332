"""Find phrases and turns in the tokens."""
