"""The captioner and the region model that raycap trains: a frozen encoder and a transformer."""
