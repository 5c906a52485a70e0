"""Solvers, whose derivatives are those of the solution."""
