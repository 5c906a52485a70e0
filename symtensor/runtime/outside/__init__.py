"""What a Python function reads from outside, and whether that has changed since it was traced."""
