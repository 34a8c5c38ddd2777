"""The work of the commands, as plain functions. Importing `options` loads nothing heavy."""
