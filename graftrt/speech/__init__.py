"""Say the answer."""
