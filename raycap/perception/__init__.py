"""Models that look at images or read text for raycap itself."""
