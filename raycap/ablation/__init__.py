"""Regions and fills, as pure functions of pixels and annotations."""

# Part of every row's key. Raise it with any change that alters a variant's pixels.
VERSION = 1
