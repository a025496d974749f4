"""The one job framework on Ray."""
