"""Compiled functions: checking arguments, and running a back end."""
