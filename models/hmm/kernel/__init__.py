"""The forward and backward passes: compiled over lanes of entities, and once plainly in logs."""
