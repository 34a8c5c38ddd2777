"""The options of an `HMM`, checked and put as its specification holds them."""

from collections.abc import Iterable, Mapping
from numbers import Integral

from rarecast.models.errors import InputError, choose
from rarecast.models.frames import names
from rarecast.models.hmm.specification import Specification
from rarecast.models.hmm.terms.lags import Lags

MAX_HIDDEN_STATES, MAX_LAGS = 128, 60
_SHARED_BY_DEFAULT = ("shape", "idle")


def check_chain(
    n_states: int, prevalence: float | None, duration: float | None, covariates: bool
) -> None:
    """Refuse pins that no chain could have."""
    if n_states == 1 and (prevalence is not None or duration is not None or covariates):
        raise InputError("prevalence, duration and transition covariates need two states or more.")
    if prevalence is not None and not 0 < prevalence <= 0.5:
        raise InputError(
            f"prevalence is a share above 0 and at most 0.5, such as 0.01, not {prevalence}."
        )
    if duration is not None and not 1 <= duration < float("inf"):
        raise InputError(f"duration is a number of steps, at least 1, not {duration}.")


def duration_shapes(states: tuple[str, ...], given: object) -> tuple[int, ...]:
    """The shape of each state's duration, or nothing where all are geometric."""
    by_state = given if isinstance(given, Mapping) else dict.fromkeys(states, given)
    shapes = dict.fromkeys(states, 1)
    for name, shape in by_state.items():
        if not isinstance(shape, Integral) or int(shape) < 1:
            raise InputError(f"duration_shape takes whole numbers from 1 up, not {given!r}.")
        shapes[choose("state", str(name), states)] = int(shape)
    found = tuple(shapes.values())
    return found if max(found) > 1 and len(states) > 1 else ()


def check_expansion(spec: Specification) -> None:
    """Refuse a model whose hidden states would be too many, or expanded in two ways."""
    memory = spec.lags * (spec.autoregression.form == "mean")
    if memory and spec.duration_shapes:
        raise InputError("duration_shape does not go with ar_form='mean'. Use 'intercept'.")
    count = sum(spec.duration_shapes) or len(spec.states) ** (memory + 1)
    if count > MAX_HIDDEN_STATES:
        raise InputError(
            f"This model expands into {count:,} hidden states; the limit is {MAX_HIDDEN_STATES}. "
            f"Lower {'`ar`, or use its intercept form' if memory else '`duration_shape`'}."
        )


def lags_of(spec: Specification, order: int, form: str, switching: bool) -> Lags:
    """The term of lags for the first column."""
    if not isinstance(order, Integral) or not 0 < order <= MAX_LAGS:
        raise InputError(f"ar is a whole number of lags, from 0 to {MAX_LAGS}, not {order!r}.")
    if spec.emissions[0].categories:
        raise InputError("Categories cannot be lagged. Put a numeric value column first.")
    form, centre = choose("ar_form", form, ["intercept", "mean"]), spec.emissions[0].centre
    return Lags(order=int(order), form=form, centre=centre, switching=switching)


def shared_names(spec: Specification, shared: str | Iterable[str] | None) -> tuple[str, ...]:
    """The full names of the shared parameters. A plain name stands for that of every column."""
    plain = {
        spec.name(name, position): name
        for position, emission in enumerate(spec.emissions)
        for name in emission.parameters
        if not emission.priors[name].dims
    }
    asked = _SHARED_BY_DEFAULT if shared is None else names(shared)
    offered = dict.fromkeys(["shape", "idle", "sd", *plain.values(), *plain])
    for name in asked:
        choose("parameter to share:", name, offered)
    return tuple(full for full, name in plain.items() if name in asked or full in asked)
