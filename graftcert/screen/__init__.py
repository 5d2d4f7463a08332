"""Run the graft's core alone, to see which prompts set off which program."""
