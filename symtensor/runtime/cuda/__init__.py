"""The GPU back end: arguments, workspace and CUDA's libraries."""
