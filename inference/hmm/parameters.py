"""Parameters as plain arrays: given by hand, taken from draws, or moved to another prevalence."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from rarecast.models.arrays import Floats, Ints
from rarecast.models.errors import InputError, unknown
from rarecast.models.hmm import options
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.emissions import family_named
from rarecast.models.hmm.emissions.categorical import Categorical
from rarecast.models.hmm.maths import NUMPY, Parameters
from rarecast.models.hmm.specification import Specification, state_names
from rarecast.models.hmm.terms.base import Term
from rarecast.models.hmm.terms.covariates import Covariate, Factor, Slopes

BALANCED = "belief_draws"
"""The posterior's attribute that lists the few draws which stand for all in a belief."""
_GIVEN_LEVEL_POINTS = 51
_TINY = 1e-300  # stands in for a probability of zero, whose log would multiply a zero statistic


def evenly(total: int, count: int) -> Ints:
    """`count` positions spread evenly among `total`, or all of them."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // (2 * count)


def parameter_batch(
    posterior: xr.Dataset, spec: Specification, count: int | None = None
) -> Parameters:
    """The likelihood's parameters along one axis of draws: all, or `count` spread evenly."""
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    chosen = np.atleast_1d(posterior.attrs.get(BALANCED, []))
    if count != len(chosen) or chosen.max() >= total:
        chosen = evenly(total, count or total)
    return {
        name: posterior[name].to_numpy().reshape(total, *posterior[name].shape[2:])[chosen]
        for name in spec.dims
    }


def parameter_draws(
    posterior: xr.Dataset, spec: Specification, count: int | None = None
) -> list[Parameters]:
    """The same, as a list of draws."""
    batch = parameter_batch(posterior, spec, count)
    return [dict(zip(batch, draw, strict=True)) for draw in zip(*batch.values(), strict=True)]


def stationary(transition: Floats) -> Floats:
    """The long-run share of each state."""
    system = np.vstack([transition.T - np.eye(len(transition)), np.ones(len(transition))])
    return np.asarray(np.linalg.lstsq(system, np.eye(len(system))[-1])[0].clip(0))


def at_prevalence(parameters: Parameters, prevalence: float) -> Parameters:
    """The parameters with the last state entered often enough to have this long-run share.

    Its duration stays. Its initial odds move in proportion to its long-run odds, so an initial
    probability of zero stays zero.
    """
    transition, initial = parameters["transition"].copy(), parameters["initial"].copy()
    if len(initial) < 2 or not 0 < prevalence < 1:
        raise InputError(
            f"prevalence needs two states, and a share between 0 and 1, not {prevalence}."
        )
    before, odds = stationary(transition)[-1].clip(_TINY, 1 - 1e-12), prevalence / (1 - prevalence)
    entry = (1 - transition[-1, -1]) * odds
    if not 0 < entry < 1:
        raise InputError(
            f"No rate of entry gives the last state a prevalence of {prevalence}. Lower it."
        )
    common = transition[:-1, :-1] + _TINY
    transition[:-1, :-1] = common / common.sum(axis=1, keepdims=True) * (1 - entry)
    transition[:-1, -1] = entry
    initial[-1] *= odds * (1 - before) / before
    return parameters | {"transition": transition, "initial": initial / initial.sum()}


def given_parameters(
    states: int | Iterable[str], emission: str | Mapping[str, str], given: dict[str, object]
) -> tuple[Specification, Parameters]:
    """The model that the arguments of `HMMFit.from_parameters` describe."""
    by_column = dict(emission) if isinstance(emission, Mapping) else {"value": emission}
    spec = Specification(
        state_names(states),
        tuple(family_named(name)() for name in by_column.values()),
        Columns(value=tuple(by_column)) if len(by_column) > 1 else None,
        level_points=_GIVEN_LEVEL_POINTS if "level_sd" in given else 1,
    )
    emissions = list(spec.emissions)
    for position, one in enumerate(spec.emissions):
        name = spec.name("probabilities", position)
        if isinstance(one, Categorical):
            emissions[position], own = _categorical(name, given.pop(name, None), len(spec.states))
            given |= {spec.name(key, position): value for key, value in own.items()}
    terms = _slopes(spec, given, "slope") + _slopes(spec, given, "switching_slope")
    form = str(given.pop("ar_form", "intercept"))
    for name in given.keys() & {spec.name("ar", 0), spec.name("switching_ar", 0)}:
        given[name] = lags = np.atleast_1d(np.array(given[name], object)).tolist()
        terms += (options.lags_of(spec, len(lags), form, name.startswith("switching")),)
    spec = replace(
        spec,
        emissions=tuple(emissions),
        terms=terms,
        transition_terms=_slopes(spec, given, "transition_slope"),
        duration_shapes=options.duration_shapes(spec.states, given.pop("duration_shape", 1)),
    )
    options.check_expansion(spec)
    for name in given:
        if name not in spec.dims:
            raise unknown("parameter", name, spec.dims)
    parameters = {name: _checked(spec, name, given.get(name)) for name in spec.dims}
    for position, one in enumerate(spec.emissions):
        for plain, prior in one.priors.items():
            name = spec.name(plain, position)
            parameters[name] = _within(name, parameters[name], prior.family)
        linked = one.link.apply(NUMPY, parameters[spec.name("mean", position)])
        emissions[position] = replace(one, centre=float(linked.mean()))
    return replace(spec, emissions=tuple(emissions)), parameters


def _slopes(spec: Specification, given: dict[str, object], plain: str) -> tuple[Term, ...]:
    """The term of the slopes called `plain`, whose dicts in `given` become lists in its order."""
    own = [spec.name(plain, position) for position in range(len(spec.emissions))]
    slopes = {}
    for name in [plain] if plain == "transition_slope" else own:
        if isinstance(by_column := given.get(name), Mapping):
            slopes[name] = by_column
        elif name in given:
            raise InputError(f"{name} takes a dict by covariate, such as {{'weekend': -0.3}}.")
    columns = [*dict.fromkeys(column for each in slopes.values() for column in each)]
    given |= {name: [each.get(c, np.nan) for c in columns] for name, each in slopes.items()}
    covariates = tuple(Covariate(((Factor(column, (column,)), 0),)) for column in columns)
    return (Slopes(covariates=covariates, switching=plain == "switching_slope"),) if columns else ()


def _categorical(name: str, probabilities: object, n_states: int) -> tuple[Categorical, Parameters]:
    if not isinstance(probabilities, Mapping) or len(probabilities) < 2:
        raise InputError(
            f"Give {name} by category and state, such as {{'a': [0.9, 0.2], 'b': [0.1, 0.8]}}."
        )
    by_category = _array(name, list(probabilities.values()), (len(probabilities), n_states))
    table = _probabilities(name, by_category.T)
    others = table[:, 1:] + _TINY
    own = {"mean": others.sum(axis=1).clip(max=1)}
    if len(probabilities) > 2:
        own["shares"] = others / others.sum(axis=1, keepdims=True)
    return Categorical(categories=tuple(map(str, probabilities))), own


def _checked(spec: Specification, name: str, value: object) -> Floats:
    if value is None:
        raise InputError(f"This model needs {name}. Its parameters are {', '.join(spec.dims)}.")
    array = _array(name, value, spec.shape(spec.dims[name]))
    return _probabilities(name, array) if name in ("initial", "transition") else array


def _array(name: str, value: object, shape: tuple[int, ...]) -> Floats:
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape not in ((), shape) or not np.isfinite(array).all():
        raise InputError(f"{name} must be finite numbers of shape {shape}, not {value!r}.")
    return np.broadcast_to(array, shape).copy()


def _probabilities(name: str, array: Floats) -> Floats:
    if (array < 0).any() or not np.allclose(array.sum(axis=-1), 1, rtol=0, atol=1e-6):
        transposed = name == "transition" and np.allclose(array.sum(axis=0), 1)
        hint = " Its columns do: rows are 'from', so transpose it." if transposed else ""
        raise InputError(f"{name} must hold probabilities that sum to one in each row.{hint}")
    return array


def _within(name: str, array: Floats, family: str) -> Floats:
    if family in ("Beta", "LogitNormal"):
        if ((array < 0) | (array > 1)).any():
            raise InputError(f"{name} must lie between 0 and 1, not {array.tolist()}.")
        return array.clip(_TINY, 1 - 1e-16)
    if family == "LogNormal" and (array <= 0).any():
        raise InputError(f"{name} must be positive, not {array.tolist()}.")
    return array
