"""The passes that make loops cheaper to run."""
