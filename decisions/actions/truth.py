"""Moved to `evaluation.truth`."""

from rarecast.decisions.actions.evaluation.truth import find_event_states

_event_states = find_event_states
