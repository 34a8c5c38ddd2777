"""The store behind `Watch`: recent rows, each entity's state, verdicts and cases, in SQLite."""
