"""Write a planned link as a checkpoint or a GGUF file."""
