"""Greedy and beam search, scoring and drafts, once for all local models."""
