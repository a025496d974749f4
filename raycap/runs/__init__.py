"""A run's folder: its record, manifest and result shards."""
