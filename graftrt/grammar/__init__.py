"""The reader's grammar: `words.txt` and `rules.txt`, and their compiler to neurons."""
