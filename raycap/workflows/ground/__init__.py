"""Finds the region that a phrase names, and describes a region."""
