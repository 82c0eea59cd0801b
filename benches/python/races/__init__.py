"""The races of arrays.py: each is one piece of work and everyone who does it."""
