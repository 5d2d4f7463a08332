"""What earlier releases did, kept so that their files and their callers go on working."""
