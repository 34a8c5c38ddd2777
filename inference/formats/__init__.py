"""The saved forms of fits and checkpoints: one reader and writer for each version."""
