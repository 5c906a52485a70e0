"""Checks and conversions of the arguments that operators share."""
