"""Special functions, with the meanings of `scipy.special`."""
