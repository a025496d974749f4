"""Caption against caption, and caption against references."""
