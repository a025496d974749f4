"""`raycap priors`."""
