"""Read the inputs of a formula from the user's turn."""
