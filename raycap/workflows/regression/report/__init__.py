"""Comparisons and nights, for people and for CI."""
