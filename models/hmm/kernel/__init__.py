"""The compiled forward and backward passes."""
