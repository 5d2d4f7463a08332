"""Look for prompts that break a certificate."""
