"""`raycap annotate`."""
