"""Decimal arithmetic on whole numbers that any 16-bit type holds exactly."""
