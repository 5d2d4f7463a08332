"""Tell what a turn asks from its words, in any order and wording."""
