"""Loops and branches: their nodes, how users build them, and how they are optimised."""
