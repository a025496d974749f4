"""The explorer: a page and an API on Ray Serve."""
