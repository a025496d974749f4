"""`raycap fetch`."""
