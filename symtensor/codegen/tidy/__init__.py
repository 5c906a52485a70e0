"""Rewrites of the kernel IR that make it read as if a person had derived it."""
