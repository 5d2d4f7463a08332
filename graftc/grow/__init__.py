"""The `grow` placement: a program for new layers in front of the host."""
