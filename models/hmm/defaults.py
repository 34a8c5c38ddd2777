"""What `HMM` settles from the data where the user is silent."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, choose
from rarecast.models.frames import numbers
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.emissions import Emission, family_named
from rarecast.models.hmm.emissions.amounts import Gamma, LogNormal
from rarecast.models.hmm.emissions.categorical import Categorical
from rarecast.models.hmm.emissions.choice import choose_family, varies_in_spread
from rarecast.models.hmm.maths import LOG
from rarecast.models.hmm.specification import LEVEL_RANGE, Specification

ENOUGH_ENTITIES = 10
_LEVEL_POINTS = 25, 201
_LEVEL_WORK = 8_000_000  # rows x levels, past which the grid stays at its coarsest
_LEAST_RUN, _MOST_STUCK = 10, 0.75  # where more of the values repeat, that is their nature
_SPACING = 1.5  # between levels, in standard errors of one entity's level


def choose_emissions(
    sequences: Sequences, emission: str | Mapping[str, str]
) -> tuple[tuple[Emission, ...], dict[str, str]]:
    """An emission for each value column, not yet scaled, and the reason for each automatic one."""
    columns = sequences.columns
    asked = emission if isinstance(emission, Mapping) else dict.fromkeys(columns.value, emission)
    for name in asked:
        choose("value column", name, columns.value)
    emissions, reasons = [], {}
    for position, name in enumerate(columns.value):
        values, wanted = sequences.frame[name], asked.get(name, "auto")
        if values.dropna().nunique() < 2 and columns.trials is None and columns.exposure is None:
            raise _never_varies(name)
        if wanted == "auto":
            order = np.lexsort((sequences.step, sequences.entity_index))
            sized = columns.trials is not None and position == 0, columns.exposure is not None
            wanted, reasons[name] = choose_family(values, order, sequences.entity_index, *sized)
        family = family_named(wanted)
        if family in (Gamma, LogNormal) and (numbers(sequences.frame, name) == 0).any():
            family, reasons[name] = family_named(f"hurdle_{family.name}"), "some values are zero"
        emissions.append(Categorical.of(values) if family is Categorical else family())
    if columns.trials is not None and not any(one.needs_trials for one in emissions):
        raise InputError(
            "Only the binomial emission uses trials. Choose it, or name them as exposure."
        )
    if columns.exposure is not None and not any(one.link is LOG for one in emissions):
        raise InputError(
            "Exposure scales a positive mean. Choose an emission for counts or amounts."
        )
    return tuple(emissions), reasons


def scale_emissions(
    spec: Specification, rows: Observations, names: tuple[str, ...]
) -> Specification:
    """The specification with each emission placed on its column."""
    scaled = []
    for emission, x, name in zip(spec.emissions, rows.values.T, names, strict=True):
        used, size = emission.informative(x), rows.size(emission)
        if not used.any() or np.nanmin(x / size) == np.nanmax(x / size):
            raise _never_varies(name)
        scaled.append(emission.scaled_to(x[used], size[used]))
    return replace(spec, emissions=tuple(scaled))


def entity_levels(emission: Emission, rows: Observations, n_entities: int) -> tuple[Floats, Ints]:
    """A rough linked mean of the first column for each entity, and the rows that it rests on."""
    used = emission.informative(rows.values[:, 0])
    entity = rows.entity_index[used]
    total = np.bincount(entity, emission.amount(rows.values[used, 0]), n_entities)
    size = np.bincount(entity, rows.size(emission)[used], n_entities)
    count = np.bincount(entity, minlength=n_entities)
    levels = np.full(n_entities, emission.centre)
    levels[count > 0] = emission.linked_mean(total[count > 0], size[count > 0])
    return levels, count


def level_points(emission: Emission, rows: Observations, n_entities: int) -> int:
    """How fine a grid of levels the data needs, and can afford.

    Where the grid is coarser than an entity's level is known, the likelihood ripples as the grid
    slides, and the error is mistaken for a change of state. The level's standard error is
    measured by how far each entity's even steps disagree with its odd ones, and is taken for an
    entity with more rows than most.
    """
    (even, n_even), (odd, n_odd) = (
        entity_levels(emission, rows.take(rows.step % 2 == parity), n_entities) for parity in (0, 1)
    )
    both = (n_even > 0) & (n_odd > 0)
    fewest, most = _LEVEL_POINTS
    if not both.any():
        return fewest
    one_row = np.median(np.abs(even - odd)[both] / np.sqrt(1 / n_even[both] + 1 / n_odd[both]))
    error = one_row / 0.6745 / np.sqrt(np.quantile((n_even + n_odd)[both], 0.9))
    span = 2 * LEVEL_RANGE * ((even + odd) / 2)[both].std()
    wanted = span / (_SPACING * error) if error else fewest
    return int(np.clip(min(wanted, _LEVEL_WORK / len(rows)), fewest, most)) | 1


def telling_parameter(spec: Specification, rows: Observations) -> str | None:
    """The first column's `sd`, if that is what tells the states apart and the mean does not."""
    name = spec.name("sd", 0)
    if len(spec.states) == 1 or spec.dims.get(name) != ("state",):
        return None
    order = np.lexsort((rows.step, rows.entity_index))
    return name if varies_in_spread(rows.values[order, 0], rows.entity_index[order]) else None


def stuck_runs(rows: Observations, spec: Specification) -> dict[int, int]:
    """By column, how many equal values in a row show a stuck sensor, where some run is that long.

    A continuous emission has no place for exact repeats: a state would shrink onto them without
    limit. Values that are coarsely rounded repeat by chance, so their runs must be longer.
    """
    found = {}
    for position, emission in enumerate(spec.emissions):
        if not emission.discrete:
            repeats, length = _runs(rows, spec, position)
            moving = (length > 0) & (length < _LEAST_RUN)
            ties = ((repeats > 0)[moving].sum() + 1) / (moving.sum() + 2)
            least = max(_LEAST_RUN, int(np.log(1e-6 / len(rows)) / np.log(ties)))
            if 0 < (length >= least).sum() < _MOST_STUCK * (length > 0).sum():
                found[position] = least
    return found


def without_stuck(rows: Observations, spec: Specification, runs: dict[int, int]) -> Observations:
    """The rows with the repeats of each stuck run as missing, since they are no new readings."""
    for position, least in runs.items():
        (repeats, length), values = _runs(rows, spec, position), rows.values.copy()
        values[(repeats > 0) & (length >= least), position] = np.nan
        rows = replace(rows, values=values)
    return rows


def _runs(rows: Observations, spec: Specification, position: int) -> tuple[Ints, Ints]:
    """For each value, how many equal ones come just before it, and the length of its whole run."""
    x, (repeats, length) = rows.values[:, position], np.zeros((2, len(rows)), np.int64)
    order = np.lexsort((rows.step, rows.entity_index))
    order = order[~np.isnan(x[order])]
    same = (np.diff(x[order]) == 0) & (np.diff(rows.entity_index[order]) == 0)
    begins = np.append(True, ~(same & spec.emissions[position].informative(x[order][1:])))
    run = begins.cumsum() - 1
    repeats[order] = np.arange(len(order)) - np.flatnonzero(begins)[run]
    length[order] = np.bincount(run)[run]
    return repeats, length


def _never_varies(name: str) -> InputError:
    return InputError(
        f"Column {name!r} never varies, so no states can be told apart. Check the column."
    )
