"""Moved to `evaluation.curves`."""

from rarecast.decisions.actions.evaluation.curves import ranking as ranking
