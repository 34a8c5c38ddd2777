"""Choosing a network's structure: an order of the keys, then parents by leave-one-out score."""

import math
from typing import NamedTuple

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.tables.data.resolution import Resolution, resolutions
from rarecast.models.tables.data.table import Table

MAX_PARENTS = 5
_ORDER_NOISE = 1.5
_CONCENTRATIONS = np.geomspace(0.25, 256, 6)[:, None]
# Nats of leave-one-out score that a parent must add.
_LEAST_GAIN = 1.0
# A larger table is searched on a subsample of about this many cells.
_MOST_CELLS = 20_000


class Node(NamedTuple):
    """One step of the chain rule: a key's bin, given its coarser bin and its parents."""

    target: Resolution
    parents: tuple[Resolution, ...]


def learn_structure(table: Table, variant: int) -> list[Node]:
    """Keys of few levels and coarse bins come first. Each `variant` but 0 jitters that order."""
    rng = np.random.default_rng(variant)
    ladders = sorted(filter(None, resolutions(table)), key=lambda ladder: ladder[0].size)
    jitter = rng.normal(0, _ORDER_NOISE if variant else 0, len(ladders))
    place = {
        part: math.log(part.size) + shift
        for ladder, shift in zip(ladders, jitter, strict=True)
        for part in reversed(ladder)
    }
    order = sorted(place, key=place.__getitem__)

    counts = table.counts
    if len(counts) > _MOST_CELLS:
        counts = rng.binomial(counts, _MOST_CELLS / len(counts))
    codes, counts = table.codes[counts > 0], counts[counts > 0]
    return [_choose_parents(target, order[:i], codes, counts) for i, target in enumerate(order)]


def _choose_parents(
    target: Resolution, earlier: list[Resolution], codes: Ints, counts: Ints
) -> Node:
    """Add the parent that best predicts each row from the others, for as long as that helps."""
    level = codes[:, target.key]
    context, branch = target.trunk[level], target.branch[level]
    width = target.even_split.shape[1]

    def predict(context: Ints, fallback: Floats) -> tuple[float, Floats, Ints]:
        """The log score at the best concentration, and each cell's probability under it."""
        context = distinct(context)[1]
        pair = distinct(context * width + branch)[1]
        same, around = (np.bincount(group, counts)[group] - 1 for group in (pair, context))
        predicted = (same + _CONCENTRATIONS * fallback) / (around + _CONCENTRATIONS)
        scores = np.log(predicted) @ counts
        return float(scores.max()), predicted[scores.argmax()], context

    score, predicted, context = predict(context, target.even_split[context, branch])
    candidates = [part for part in earlier if part.key != target.key]
    parents: list[Resolution] = []
    while candidates and len(parents) < MAX_PARENTS:
        tried = {
            part: predict(context * part.size + part.bins[codes[:, part.key]], predicted)
            for part in candidates
        }
        best = max(tried, key=lambda part: tried[part][0])
        if tried[best][0] < score + _LEAST_GAIN:
            break
        score, predicted, context = tried[best]
        parents.append(best)
        candidates = [c for c in candidates if c.key != best.key or c.rank < best.rank]
    return Node(target, tuple(parents))


def distinct(labels: Ints) -> tuple[Ints, Ints]:
    """The distinct labels in order, and each label's position among them. None is negative."""
    if labels.max(initial=0) > 16 * len(labels):
        return np.unique(labels, return_inverse=True)
    present = np.bincount(labels) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[labels]
