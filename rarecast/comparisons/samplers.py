"""Samplers side by side on one model: their draws, their speed, and the decisions they lead to."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack, override

import numpy as np
import pandas as pd
import xarray as xr

from rarecast.comparisons.outcome import DecisionOptions, Outcome, decider
from rarecast.inference.diagnostics.differences import differences
from rarecast.inference.diagnostics.mixing import mixing, scalars
from rarecast.inference.diagnostics.sampler_runs import AnySampler, Run, named_samplers, run_all
from rarecast.inference.fit import Fit
from rarecast.inference.progress import log, showing_progress
from rarecast.inference.sampling import at_least, job_of, whole_seed
from rarecast.models.arrays import Seed
from rarecast.models.declared import Model
from rarecast.models.display import Card, Displayed
from rarecast.models.errors import InputError

# With fewer effective draws than this, even a gross fault can hide in the Monte Carlo error.
_LEAST_ESS = 100


def compare_samplers(
    model: Model,
    samplers: Iterable[AnySampler] | Mapping[str, AnySampler] | None = None,
    *,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    var_names: str | Iterable[str] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **decision: Unpack[DecisionOptions],
) -> "SamplerComparison":
    """Run several samplers on one model, and test that they draw from the same posterior.

    Parameters
    ----------
    model
        Any model that `fit` takes.
    samplers
        Built-in names and functions of your own, as a list or by name. The first is the
        reference. By default, every sampler that supports the model.

        Your function is called with the model, and with whichever of `draws`, `tune`, `chains` and
        `random_seed` (or `seed`, or a Generator `rng`) it accepts. It returns a DataTree with a
        `posterior`, or a dict of (chain, draw, ...) arrays, named as in `model.pymc_model`.
        Only the variables that it returns are compared.
    draws, tune, chains, random_seed, progressbar
        As in `fit`.
    var_names
        The variables to compare. By default, all.
    **decision
        How to decide, for the share of decisions that change: `costs` and `capacity` for an HMM;
        `population_size`, `threshold` and `fdr` for a table.
    """
    named, seed = named_samplers(model, samplers), whole_seed(random_seed)
    outcome_of = decider(model, decision)
    draws, chains = at_least(1, "draws", draws), at_least(1, "chains", chains)
    tune = None if tune is None else at_least(0, "tune", tune)
    with showing_progress(progressbar):
        runs = run_all(model, named, draws, tune, chains, seed)
        log.info("Comparing the draws and the decisions")
        posteriors = {name: run.idata["posterior"].to_dataset() for name, run in runs.items()}
        gaps = differences(posteriors, var_names)
        outcomes = [_outcome(model, named[n], run, outcome_of) for n, run in runs.items()]
    table = pd.DataFrame(map(_efficiency, runs.values()), pd.Index(runs, name="sampler"))
    table["decisions_changed"] = [
        np.nan if outcome is None or outcomes[0] is None else outcome.changed(outcomes[0]).mean()
        for outcome in outcomes
    ]
    table.insert(0, "verdict", _verdicts(table, gaps))
    table.insert(1, "largest_z", gaps["z"].abs().groupby(gaps["sampler"]).max())
    return SamplerComparison({name: run.idata for name, run in runs.items()}, gaps, seed, table)


@dataclass(frozen=True, repr=False, eq=False)
class SamplerComparison(Displayed):
    """What `compare_samplers` found.

    Attributes
    ----------
    draws
        Each sampler's DataTree, by name. The first is the reference.
    differences
        One row for each other `sampler`, `parameter` and `statistic` (mean, q05, q95): the
        `reference`'s estimate, this sampler's `value`, their difference `z` in Monte Carlo standard
        errors, a `p_value` that allows for the number of rows, and whether it `differs`.
    random_seed
        The seed that repeats the draws.
    """

    draws: dict[str, xr.DataTree]
    differences: pd.DataFrame
    random_seed: int
    _table: pd.DataFrame

    @property
    def ok(self) -> bool:
        """True if every sampler agrees with the reference, on enough draws to tell."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """For each sampler that differs or is inconclusive: what was found, and what to try."""
        reference, problems = self._table.index[0], []
        for name, verdict in self._table["verdict"].items():
            if verdict == "differs":
                rows = self.differences[self.differences["sampler"] == name]
                worst = rows.loc[rows["z"].abs()[rows["differs"]].idxmax()]
                problems.append(
                    f"{name} differs from {reference}: the {worst['statistic']} of "
                    f"{worst['parameter']} is {worst['value']:.4g} against "
                    f"{worst['reference']:.4g}, which is {abs(worst['z']):.1f} standard errors. "
                    "If both have converged, check the priors, the Jacobians and the order of axes."
                )
            elif verdict == "inconclusive":
                problems.append(
                    f"{name} shows no difference from {reference}, but one of them has fewer than "
                    f"{_LEAST_ESS} effective draws of some parameter. Run it with more draws."
                )
        return problems

    def to_frame(self) -> pd.DataFrame:
        """One row a sampler.

        The `verdict` is "reference", "agrees", "differs" or "inconclusive". `r_hat`, `ess_bulk`
        and `ess_tail` are those of the worst parameter. `ess_per_second` is `ess_bulk` over
        `sample_seconds`. `decisions_changed` is the share of rows or cells decided otherwise than
        under the reference: NaN for a sampler that returned too few variables to decide on.
        """
        return self._table.copy()

    def to_xarray(self) -> xr.Dataset:
        """The same along `sampler`, and the `differences` by `parameter` and `statistic`."""
        gaps = self.differences.set_index(["sampler", "parameter", "statistic"])
        return xr.Dataset.from_dataframe(self._table).merge(gaps.to_xarray(), join="left")

    @override
    def card(self) -> Card:
        title = "they agree" if self.ok else "they were not shown to agree"
        facts: dict[str, object] = {"statistics compared": f"{len(self.differences):,}"}
        facts |= {f"problem {i}": problem for i, problem in enumerate(self.problems, 1)}
        return Card(f"Comparison of {len(self._table)} samplers: {title}", facts, self._table)


def _outcome(
    model: Model, sampler: AnySampler, run: Run, outcome_of: Callable[[Fit], Outcome]
) -> Outcome | None:
    if isinstance(sampler, str):
        return outcome_of(job_of(model).from_draws(model, run.idata, sampler))
    try:
        return outcome_of(job_of(model).from_draws(model, run.idata, "own"))
    except (InputError, KeyError) as error:
        log.warning("No decisions follow from your sampler's draws: %s", error)
        return None


def _efficiency(run: Run) -> dict[str, float]:
    table = mixing(*scalars(run.idata["posterior"].to_dataset()))
    return {
        "r_hat": table["r_hat"].max(),
        "ess_bulk": table["ess_bulk"].min(),
        "ess_tail": table["ess_tail"].min(),
        "compile_seconds": run.compile_seconds,
        "sample_seconds": run.sample_seconds,
        "ess_per_second": table["ess_bulk"].min() / run.sample_seconds,
    }


def _verdicts(table: pd.DataFrame, gaps: pd.DataFrame) -> list[str]:
    differs = table.index.isin(gaps["sampler"][gaps["differs"]])
    starved = table["ess_bulk"] < _LEAST_ESS
    verdicts = np.select(
        [differs, starved | starved.iloc[0]], ["differs", "inconclusive"], "agrees"
    )
    return ["reference", *map(str, verdicts[1:])]
