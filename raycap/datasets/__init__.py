"""File formats, read into one manifest."""
