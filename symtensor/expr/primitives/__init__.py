"""The primitives: each with its type rule, NumPy evaluation, backward rule and batching rule."""
