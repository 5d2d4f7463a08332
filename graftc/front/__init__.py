"""The front end: parse and check a source. It knows no back end."""
