"""Running a model with stock transformers."""
