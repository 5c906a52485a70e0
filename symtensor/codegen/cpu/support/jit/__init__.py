"""Compiling kernels and subroutines, caching their machine code, and calling it."""
