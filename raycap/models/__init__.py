"""Captioners and the other neural models. The only package that imports torch."""
