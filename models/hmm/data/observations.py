"""The rows of some sequences as the plain numbers that one model reads."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError, bad_row, unknown
from rarecast.models.frames import as_text, refuse
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.emissions import Emission
from rarecast.models.hmm.emissions.base import is_count
from rarecast.models.hmm.maths import LOG, Namespace, Parameters, Tensor
from rarecast.models.hmm.specification import Specification
from rarecast.models.hmm.terms.covariates import design_matrix


@dataclass(frozen=True)
class Observations:
    """Arrays with one entry a row. `trials` and `exposure` are 1 where the data has none."""

    entity_index: Ints
    step: Ints
    values: Floats  # (rows, columns), NaN where missing
    trials: Floats
    exposure: Floats
    design: Floats  # (rows, terms) for the emissions
    moves: Floats  # (rows, terms) for the transition into the row
    known: Ints  # a state, or -1
    known_step: Ints

    @classmethod
    def of(cls, sequences: Sequences, spec: Specification) -> Self:
        """Read and check the columns that `spec` uses."""
        columns, n_rows = sequences.columns, len(sequences)
        names = value_names(sequences, spec)
        trials, exposure = (_sizes(sequences, name) for name in (columns.trials, columns.exposure))
        if columns.trials is not None:
            refuse(
                columns.trials, ~is_count(np.nan_to_num(trials)), lambda _: "trials must be whole."
            )
        values = np.empty((n_rows, len(names)))
        for position, (name, emission) in enumerate(zip(names, spec.emissions, strict=True)):
            if emission.needs_trials and columns.trials is None:
                raise InputError("A binomial value is counted out of trials. Name that column.")
            x = emission.read(sequences.frame, name, trials)
            size = size_for(emission, trials, exposure)
            size_name = str(columns.trials if emission.needs_trials else columns.exposure)
            unsized = ~np.isnan(x) & np.isnan(size) | (x > 0) & (size == 0)
            refuse(size_name, unsized, lambda _: "it is missing or 0 beside a value. Correct it.")
            values[:, position] = np.where(size > 0, x, np.nan)
        known, known_step = _verdicts(sequences, spec.states)
        return cls(
            sequences.entity_index,
            sequences.step,
            values,
            np.nan_to_num(trials),
            np.where(exposure > 0, exposure, 1),
            design_matrix(sequences, spec.covariates),
            design_matrix(sequences, spec.transition_covariates),
            known,
            known_step,
        )

    @classmethod
    def plain(cls, entity_index: Ints, step: Ints) -> Self:
        """Rows that have nothing but a place, and one missing value."""
        ones, none = np.ones(len(step)), np.empty((len(step), 0))
        unknown_states = np.full(len(step), -1)
        return cls(
            entity_index, step, ones[:, None] * np.nan, ones, ones, none, none, unknown_states, step
        )

    def __len__(self) -> int:
        return len(self.step)

    def arrays(self) -> dict[str, Any]:
        """The fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, rows: Ints | Bools) -> Self:
        """Some of the rows, their entities keeping their numbers."""
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})

    def of_entities(self, chosen: Bools) -> Self:
        """The rows of the chosen entities, which are numbered afresh."""
        part = self.take(chosen[self.entity_index])
        return replace(part, entity_index=(chosen.cumsum() - 1)[part.entity_index])

    def followed_by(self, other: Self) -> Self:
        """These rows, then the other's."""
        later = other.arrays()
        return type(self)(**{k: np.concatenate([v, later[k]]) for k, v in self.arrays().items()})

    def size(self, emission: Emission) -> Floats:
        """The trials or the exposure, whichever the emission's mean is relative to."""
        return size_for(emission, self.trials, self.exposure)

    def filled(self, spec: Specification, position: int) -> tuple[Floats, Bools]:
        """One column with a harmless value for each missing one, and where it is present."""
        x, emission = self.values[:, position], spec.emissions[position]
        present = ~np.isnan(x)
        return np.where(present, x, 0.0 if emission.discrete else 1.0), present

    def offset(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor | None:
        """What covariates and exposure add to each row's linked mean; None if nothing."""
        exposed = spec.emissions[position].link is LOG and (self.exposure != 1).any()
        offset = np.log(self.exposure) if exposed else None
        if spec.covariates:
            effect = xp.as_tensor(self.design) @ parameters[spec.name("slope", position)]
            return effect if offset is None else effect + offset
        return offset

    def linked_means(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor:
        """(rows or 1, levels, states)."""
        eta = spec.linked_means(xp, parameters, position)[None]
        offset = self.offset(xp, spec, parameters, position)
        return eta if offset is None else eta + offset[:, None, None]

    def log_density(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor:
        """(rows, levels, states) for one column, and 0 where it is missing."""
        x, present = self.filled(spec, position)
        x, present = x[:, None, None], present[:, None, None]
        eta = self.linked_means(xp, spec, parameters, position)
        own, trials = spec.own(parameters, position), self.trials[:, None, None]
        density = spec.emissions[position].log_density(xp, x, trials, eta, own)
        return density if present.all() else xp.where(present, density, 0.0)


def size_for(emission: Emission, trials: Floats, exposure: Floats) -> Floats:
    """Trials for a binomial, exposure under a log link, and otherwise ones."""
    if emission.needs_trials:
        return trials
    return exposure if emission.link is LOG else np.ones_like(exposure)


def _sizes(sequences: Sequences, name: str | None) -> Floats:
    sizes = sequences.numbers(name)
    return np.ones(len(sequences)) if sizes is None else sizes


def value_names(sequences: Sequences, spec: Specification) -> tuple[str, ...]:
    """The sequences' value columns, in the order of the emissions."""
    given = sequences.columns.value
    if len(given) != len(spec.emissions):
        raise InputError(
            f"The model reads {len(spec.emissions)} value columns, but the sequences have "
            f"{len(given)}. Build them with the columns that were fitted."
        )
    if spec.columns is None:
        return given
    if spec.columns.exposure is not None and sequences.columns.exposure is None:
        raise InputError(f"The model was fitted with exposure {spec.columns.exposure!r}. Name it.")
    return spec.columns.value if set(given) == set(spec.columns.value) else given


def _verdicts(sequences: Sequences, states: tuple[str, ...]) -> tuple[Ints, Ints]:
    known = np.full(len(sequences), -1)
    if sequences.verdicts is None:
        return known, sequences.step
    verdicts, arrival = sequences.verdicts
    labels = as_text(verdicts.dropna().infer_objects())
    codes = pd.Index(states).get_indexer(labels)
    if (codes < 0).any():
        row = int(labels.index[codes < 0][0])
        name = sequences.columns.known_state or "known state"
        raise bad_row(name, row, str(unknown("state", labels[row], states)))
    known[labels.index] = codes
    return known, np.where(known >= 0, arrival, sequences.step)
