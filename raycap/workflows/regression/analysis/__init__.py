"""Measures of two runs, and the gates on them."""
