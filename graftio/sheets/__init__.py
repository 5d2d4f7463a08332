"""Sheets as people save them: answers, tables, facts, glossaries and suites."""
