"""Checkpoints, their tensors and their tokenizers."""
