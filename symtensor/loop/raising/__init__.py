"""Raising a loop over indices to slices, scans and maps, before it is differentiated."""
