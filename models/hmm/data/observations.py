"""The rows of some sequences as the plain numbers that one model reads."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from rarecast.models.arrays import Bools, Floats, Ints
from rarecast.models.errors import InputError, bad_row, unknown
from rarecast.models.frames import as_text, numbers, refuse
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.emissions import Emission
from rarecast.models.hmm.emissions.base import is_count
from rarecast.models.hmm.maths import LOG, Namespace, Parameters, Tensor
from rarecast.models.hmm.specification import Specification


@dataclass(frozen=True)
class Observations:
    """Arrays with one entry a row. `trials` and `exposure` are 1 where the data has none."""

    entity_index: Ints
    step: Ints
    values: Floats  # (rows, columns), NaN where missing
    trials: Floats
    exposure: Floats
    design: Floats  # (rows, columns of the terms) for the emissions; the lags come last
    moves: Floats  # the same for the transition into the row
    known: Ints  # a state, or -1
    known_step: Ints

    @classmethod
    def of(cls, sequences: Sequences, spec: Specification) -> Self:
        """Read and check the columns that `spec` uses."""
        columns, n_rows = sequences.columns, len(sequences)
        names = value_names(sequences, spec)
        ones = np.broadcast_to(1.0, n_rows)
        trials, exposure = (
            ones if name is None else numbers(sequences.frame, name)
            for name in (columns.trials, columns.exposure)
        )
        if columns.trials is not None:
            broken = ~is_count(np.nan_to_num(trials))
            refuse(columns.trials, broken, lambda _: "trials must be whole.")
        values = []
        for name, emission in zip(names, spec.emissions, strict=True):
            if emission.needs_trials and columns.trials is None:
                raise InputError("A binomial value is counted out of trials. Name that column.")
            x = emission.read(sequences.frame, name, trials)
            size_name = columns.trials if emission.needs_trials else columns.exposure
            if size_name is not None:
                size = _size_for(emission, trials, exposure)
                bad = ~np.isnan(x) & np.isnan(size) | (x > 0) & (size == 0)
                refuse(size_name, bad, lambda _: "it is missing or 0 beside a value. Correct it.")
                x = np.where(size > 0, x, np.nan)
            values.append(np.ascontiguousarray(x, float))
        design, moves = (
            np.hstack([np.empty((n_rows, 0)), *(term.columns(sequences) for term in terms)])
            for terms in (spec.terms, spec.transition_terms)
        )
        return cls(
            sequences.entity_index,
            sequences.step,
            np.column_stack(values) if len(values) > 1 else values[0][:, None],  # not copied
            ones if trials is ones else np.nan_to_num(trials),
            ones if exposure is ones else np.where(exposure > 0, exposure, 1),
            design,
            moves,
            *verdict_codes(sequences, spec.states),
        ).with_lags(spec)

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

    def arrays(self) -> dict[str, Tensor]:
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
        return _size_for(emission, self.trials, self.exposure)

    def linked(self, spec: Specification, position: int) -> Floats:
        """One column's values on the scale of its link, NaN where that has no meaning."""
        emission, x = spec.emissions[position], self.values[:, position]
        with np.errstate(all="ignore"):
            linked = emission.linked_mean(emission.amount(x), self.size(emission))
        return np.where(emission.informative(x) & np.isfinite(linked), linked, np.nan)

    def as_lags(self, spec: Specification) -> Floats:
        """Each row's value as later rows see it. A zero amount sits at the centre."""
        lagged = np.nan_to_num(self.linked(spec, 0) - spec.autoregression.centre)
        return np.where(np.isnan(self.values[:, 0]), np.nan, lagged)

    def earlier(self, count: int) -> Ints:
        """(rows, count): the entity's row one step before, two steps before and so on, or -1."""
        elapsed = self.step - self.step.min(initial=0) + count
        key = self.entity_index * (elapsed.max(initial=0) + 1) + elapsed
        wanted = key[:, None] - np.arange(1, count + 1)
        return np.asarray(pd.Index(key).get_indexer(wanted.ravel()).reshape(wanted.shape))

    def with_lags(self, spec: Specification) -> Self:
        """The rows, with each lag that was unknown taken from an earlier row, if there is one."""
        if not spec.lags:
            return self
        design, found = self.design.copy(), np.append(self.as_lags(spec), np.nan)
        lags = design[:, -spec.lags :]
        np.copyto(lags, found[self.earlier(spec.lags)], where=np.isnan(lags))
        return replace(self, design=design)

    def filled(self, spec: Specification, position: int) -> tuple[Floats, Bools]:
        """One column with a harmless value for each missing one, and where it is present.

        A row with an unknown lag is conditioned on and not modelled, so it counts as missing.
        """
        x, emission = self.values[:, position], spec.emissions[position]
        present = ~np.isnan(x + self.design.sum(axis=1) if spec.lags else x)
        return np.where(present, x, 0.0 if emission.discrete else 1.0), present

    def shift(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor | None:
        """(..., rows, hidden or 1): what terms and exposure add to the linked mean, if anything."""
        exposed = spec.emissions[position].link is LOG and (self.exposure != 1).any()
        offset = np.log(self.exposure)[:, None] if exposed else None
        if spec.terms:
            design = np.nan_to_num(self.design) if spec.lags else self.design
            effect = xp.as_tensor(design) @ spec.slopes(xp, parameters, position)
            return effect if offset is None else effect + offset
        return offset

    def offset(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor | None:
        """(..., rows): `shift`, where no term switches."""
        shift = self.shift(xp, spec, parameters, position)
        return None if shift is None else shift[..., 0]

    def linked_means(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor:
        """(..., rows or 1, levels, hidden)."""
        eta = spec.linked_means(xp, parameters, position)[..., None, :, :]
        shift = self.shift(xp, spec, parameters, position)
        return eta if shift is None else eta + shift[..., None, :]

    def log_density(
        self, xp: Namespace, spec: Specification, parameters: Parameters, position: int
    ) -> Tensor:
        """(..., rows, levels, hidden) for one column, and 0 where it is missing."""
        x, present = self.filled(spec, position)
        x, present = x[:, None, None], present[:, None, None]
        eta, trials = self.linked_means(xp, spec, parameters, position), self.trials[:, None, None]
        batch = (slice(None),) * (eta.ndim - 3)
        own = {name: p[*batch, None] for name, p in spec.own(parameters, position).items()}
        density = spec.emissions[position].log_density(xp, x, eta, own | {"trials": trials})
        return density if present.all() else xp.where(present, density, 0.0)


def _size_for(emission: Emission, trials: Floats, exposure: Floats) -> Floats:
    """Trials for a binomial, exposure under a log link, and otherwise ones."""
    if emission.needs_trials:
        return trials
    return exposure if emission.link is LOG else np.ones_like(exposure)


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


def verdict_codes(sequences: Sequences, states: tuple[str, ...]) -> tuple[Ints, Ints]:
    """For each row, the position of its known state or -1, and the step at which that was known."""
    if sequences.verdicts is None:
        return np.broadcast_to(-1, len(sequences)), sequences.step
    known = np.full(len(sequences), -1)
    verdicts, arrival = sequences.verdicts
    labels = as_text(verdicts.dropna().infer_objects())
    codes = pd.Index(states).get_indexer(labels)
    if (codes < 0).any():
        row = int(labels.index[codes < 0][0])
        name = sequences.columns.known_state or "known state"
        raise bad_row(name, row, str(unknown("state", labels[row], states)))
    known[labels.index] = codes
    return known, np.where(known >= 0, arrival, sequences.step)
