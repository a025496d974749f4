"""`raycap train`."""
