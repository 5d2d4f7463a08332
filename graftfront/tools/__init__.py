"""Turn the schemas of functions, as a chat API takes them, into sources."""
