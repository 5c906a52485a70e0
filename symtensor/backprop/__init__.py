"""Differentiation: the reverse sweep, its rules, the reversal of loops, and what builds on them."""
