"""`raycap explain`."""
