"""`raycap submit`."""
