"""From draws and rows to beliefs and checkpoints."""
