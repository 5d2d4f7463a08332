"""From a checked source to float32 neurons."""
