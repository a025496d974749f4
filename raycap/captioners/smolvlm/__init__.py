"""The tuned path for SmolVLM and other Idefics3 models."""
