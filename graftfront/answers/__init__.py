"""Read questions and answers from a sheet, or from a file that a chatbot or training tool keeps."""

from graftfront.answers.reading import SUFFIXES, Exchange, read_answers, stored_answers

__all__ = ["SUFFIXES", "Exchange", "read_answers", "stored_answers"]
