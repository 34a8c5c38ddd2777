"""The layer for rows that come in clumps."""
