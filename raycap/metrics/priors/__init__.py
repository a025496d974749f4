"""How often words occur together in captions."""
