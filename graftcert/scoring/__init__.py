"""Prompts, true answers, and the figures made from them."""
