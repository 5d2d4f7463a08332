"""Tables, dates, digits, flags and exact money."""
