"""Tells a story over a sequence of photos."""
