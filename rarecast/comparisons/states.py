"""How many states the data supports."""

from collections.abc import Iterable
from typing import Any  # noqa: TID251 (the keywords of HMM, which checks them)

from rarecast.inference.diagnostics.model_comparison import ModelComparison, fit_and_compare
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Seed
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.model import HMM


def compare_states(
    sequences: Sequences,
    states: int | Iterable[int] = 4,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> ModelComparison:
    """Fit an `HMM` with each number of states, and rank them by held-out prediction.

    A state too many costs little, so the best score often has one to spare. `simplest` names the
    fewest states that predict about as well, and `fits[simplest]` is that fit.

    Parameters
    ----------
    states
        The numbers to try, or the greatest, to try from 1 up to it.
    random_seed, progressbar
        As in `fit`.
    **options
        As for `HMM`.
    """
    asked = states if isinstance(states, Iterable) else range(1, at_least(2, "states", states) + 1)
    counts = sorted({at_least(1, "A number of states", count) for count in asked})
    if len(counts) < 2:
        raise InputError("Give at least two numbers of states, such as [2, 3].")
    for_chains = ("prevalence", "duration", "transition_covariates", "transition_formula")
    alone = {name: value for name, value in options.items() if name not in for_chains}
    models = {n: HMM(sequences, states=n, **(options if n > 1 else alone)) for n in counts}
    stage = "Fitting the model with %d states"
    return fit_and_compare(models, stage, None, random_seed, progressbar)
