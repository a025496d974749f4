"""A study's statistics."""
