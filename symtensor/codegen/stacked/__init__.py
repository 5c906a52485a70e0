"""Primitives that run as a routine over a stack of problems, and the recipe for each."""
