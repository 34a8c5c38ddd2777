"""`HMMFit`: the posterior of a hidden Markov model, ready to score any sequences."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, cast, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.fit import draws_in_words
from rarecast.inference.hmm import pointwise
from rarecast.inference.hmm.filtering import passes, paths
from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.filter import Filter, refuse_impossible
from rarecast.inference.hmm.filtering.resuming import BaseCheckpoint
from rarecast.inference.hmm.forecast import Forecast, forecast
from rarecast.inference.hmm.monitor import Filtered, MonitorFit, on_clock
from rarecast.inference.hmm.parameters import (
    BALANCED,
    at_prevalence,
    given_parameters,
    parameter_draws,
)
from rarecast.inference.hmm.residuals import Residuals, residuals
from rarecast.inference.samplers.chains import as_tree, in_threads
from rarecast.inference.sampling import at_least, job_of
from rarecast.models.arrays import Floats, Seed
from rarecast.models.declared import refuse_edited
from rarecast.models.display import Card
from rarecast.models.errors import InputError
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.sequences import Sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Parameters
from rarecast.models.hmm.model import HMM
from rarecast.models.hmm.simulation import simulate
from rarecast.models.hmm.specification import Specification


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HMMFit(MonitorFit):
    """Draws of an HMM's parameters. Saved, it holds no rows and no entity names."""

    kind = "hmm"

    spec: Specification
    model: HMM | None = None

    @classmethod
    def from_parameters(
        cls, *, states: int | Iterable[str], emission: str | Mapping[str, str], **parameters: object
    ) -> Self:
        """A fit whose parameters are known.

        Parameters
        ----------
        states, emission
            As for `HMM`. With several columns, `emission` is a dict, and each emission parameter's
            name ends in its column's, as in `mean_minutes`.
        **parameters
            `initial`, `transition` (rows "from") and `mean`, then `sd`, `shape` and `idle` as the
            emission needs: one number, or one for each state. A categorical emission takes
            `probabilities`, a dict by category. Optional: `level_sd`; `slope`, a dict by covariate;
            and `transition_slope`, a dict by covariate of the slopes of the moves 0 to 1, 0 to 2,
            1 to 0 and so on; `switching_slope`, a dict by covariate of one slope a state; `ar`, a
            coefficient for each lag, or `switching_ar`, a row of them for each lag; and `ar_form`
            and `duration_shape` as for `HMM`. Here `mean` holds where the covariates are zero.

        Examples
        --------
        >>> known = HMMFit.from_parameters(
        ...     states=["normal", "fraud"], emission="exponential", mean=[3.2, 10.6],
        ...     transition=[[0.97, 0.03], [0.2, 0.8]], initial=[1, 0])
        >>> calls = Sequences.from_frame(pd.DataFrame({"minutes": [600, 1]}), value="minutes")
        >>> round(known.log_likelihood(calls), 4)
        -190.1577
        """
        given = {name: value for name, value in parameters.items() if value is not None}
        spec, values = given_parameters(states, emission, given)
        posterior = {name: value[None, None] for name, value in values.items()}
        idata = as_tree(posterior, dims=spec.dims, coords=spec.coords)
        return cls(idata=idata, method="given", spec=spec)

    @classmethod
    def from_idata(
        cls, idata: xr.DataTree, model: object, *, var_name: str | None = None
    ) -> MonitorFit:
        """A fit around draws from any sampler, such as `pm.sample`, that scores like any other.

        Parameters
        ----------
        model
            The `HMM` whose `pymc_model` was sampled, or a `pm.Model` with a `HiddenMarkov`.
        var_name
            That variable, where the model has several.
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata:
            raise InputError("Give the DataTree that the sampler returned, with its `posterior`.")
        if isinstance(model, HMM):
            return cast("MonitorFit", job_of(model).from_draws(model, idata.copy(), "own"))
        if not hasattr(model, "observed_RVs"):
            raise InputError("After the draws, give the HMM or the pm.Model that was sampled.")
        from rarecast.inference.hmm.own_model import hidden_markov_fit

        return hidden_markov_fit(model, idata.copy(), "own", var_name)

    @property
    def emission(self) -> str | dict[str, str]:
        """The emission's name or, with several value columns, a dict of them."""
        return self.spec.emission_names

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the emissions or the transitions depend on."""
        time = self.spec.columns and self.spec.columns.time
        return tuple(name for name in self.spec.inputs if name != time)

    @property
    @override
    def entity_bytes(self) -> int:
        return 8 * self.belief_draws * self.spec.level_points * len(self.states)

    @override
    def filter_part(
        self,
        sequences: Sequences,
        resume: BaseCheckpoint | None,
        draws: int | None,
        prevalence: float | None,
    ) -> Filtered:
        used = self.parameter_draws(draws)
        if prevalence is not None:
            used = [at_prevalence(draw, prevalence) for draw in used]
        run = Filter(self.spec, used, sequences, cast("Checkpoint | None", resume))
        probabilities, usual_level, checkpoint = run.run(self.fingerprint)
        each_draw = partial(passes.each, run.probabilities, len(used), run.layout)
        return Filtered(probabilities, checkpoint, each_draw, usual_level)

    def smooth(self, sequences: Sequences, *, draws: int | None = None) -> Belief:
        """The probability of each state on each row, given all its entity's rows and verdicts."""
        sequences = on_clock(self.spec, sequences)
        likelihood, parameters = self._likelihood(sequences), self.parameter_draws(draws)

        def one_pass(draw: int) -> Floats:
            return passes.smooth_pass(likelihood.arrays(parameters[draw]))

        probabilities = passes.average(one_pass, len(parameters), likelihood.layout)
        refuse_impossible(probabilities, sequences)
        return Belief(
            probabilities=labelled(probabilities, sequences, self.states),
            sequences=sequences,
            fit=self,
            each_draw=partial(passes.each, one_pass, len(parameters), likelihood.layout),
        )

    def forecast(
        self,
        sequences: Sequences,
        *,
        steps: int = 1,
        future: object = None,
        draws: int | None = None,
        random_seed: Seed = None,
    ) -> Forecast:
        """The states and values of the `steps` after each entity's last row, ready for `decide`.

        Parameters
        ----------
        future
            A frame of the covariates to come, and of any other columns that costs read. Its rows
            are matched by entity and time where it has those columns, and otherwise in order.
            Trials and exposure stay at their last values unless it has them.
        draws
            How many posterior draws to average, as in `filter`.
        """
        rng = np.random.default_rng(self.random_seed if random_seed is None else random_seed)
        history, steps = on_clock(self.spec, sequences), at_least(1, "steps", steps)
        made = forecast(history, self.spec, self.parameter_draws(draws), steps, future, rng)
        return replace(made, fit=self)

    def viterbi(self, sequences: Sequences) -> xr.DataArray:
        """(row,): the state's name on each entity's likeliest path, at the posterior mean."""
        path = paths.viterbi(self._likelihood(sequences), self._mean_parameters)
        return xr.DataArray(np.array(self.states)[path], dims="row", name="state")

    def log_likelihood(self, sequences: Sequences, *, draws: int | None = None) -> float:
        """The log probability of the values and any known states, averaged over the posterior."""
        by_entity = self._likelihood(sequences).log_likelihood
        totals = np.sum(in_threads(by_entity, self.parameter_draws(draws)), axis=1)
        return float(logsumexp(totals) - np.log(len(totals)))

    def simulate(self, sequences: Sequences, *, random_seed: Seed = None) -> pd.DataFrame:
        """The sequences' frame with new values and a `state` column, under one posterior draw.

        Times, trials, exposure and covariates stay as they are. Every entity gets a new level.
        """
        sequences, rng = on_clock(self.spec, sequences), np.random.default_rng(random_seed)
        everything = parameter_draws(self.to_xarray(), self.spec)
        return simulate(sequences, self.spec, everything[rng.integers(len(everything))], rng)

    def predictive_check(
        self, sequences: Sequences | None = None, *, random_seed: Seed = None
    ) -> Residuals:
        """One-step-ahead residuals and their autocorrelation, by default on the fitted rows."""
        sequences = self._fitted.sequences if sequences is None else sequences
        sequences = on_clock(self.spec, sequences)
        rng = np.random.default_rng(self.random_seed if random_seed is None else random_seed)
        return residuals(sequences, self.spec, self._mean_parameters, rng)

    def log_likelihood_draws(self) -> xr.DataTree:
        """`idata` with a `log_likelihood` group for `az.loo`, one entry an entity.

        A single series has one entry a row instead: its density given all the other rows.
        """
        if "log_likelihood" in self.idata:
            return self.idata
        refuse_edited(self._fitted, "This log-likelihood", "Use pm.compute_log_likelihood.")
        return pointwise.with_log_likelihood(self._fitted.likelihood, self.idata)

    def rolling_forecast(self, *, refits: int = 3, random_seed: Seed = None) -> xr.DataArray:
        """The log score of each row in the last three quarters of time, from earlier rows alone."""
        seed = self.random_seed if random_seed is None else random_seed
        return pointwise.rolling_forecast(self._fitted, refits, seed)

    @property
    def _fitted(self) -> HMM:
        if self.model is None:
            raise InputError(
                "This needs the fitted rows, which a loaded or given fit does not hold."
            )
        return self.model

    @cached_property
    def _mean_parameters(self) -> Parameters:
        posterior = self.to_xarray()
        return {name: posterior[name].to_numpy().mean(axis=(0, 1)) for name in self.spec.dims}

    @cached_property
    def fingerprint(self) -> str:
        """Tells this fit from any other, before and after saving."""
        posterior, digest = self.to_xarray(), hashlib.sha256(str(self.emission).encode())
        for name in sorted(self.spec.dims):
            digest.update(posterior[name].to_numpy().astype("<f8").tobytes())
        digest.update(np.asarray(posterior.attrs.get(BALANCED, []), "<i8").tobytes())
        return digest.hexdigest()

    def parameter_draws(self, count: int | None) -> list[Parameters]:
        """So many draws, spread evenly, or by default those that a belief averages."""
        count = self.belief_draws if count is None else at_least(1, "draws", count)
        return parameter_draws(self.to_xarray(), self.spec, count)

    def _likelihood(self, sequences: Sequences) -> Likelihood:
        return Likelihood(self.spec, Observations.of(on_clock(self.spec, sequences), self.spec))

    @override
    def sampler_checks(self) -> list[Check]:
        if self.method == "given":
            return [Check("convergence", "skipped", "The parameters were given, not sampled.")]
        return super().sampler_checks()

    @override
    def card(self) -> Card:
        mean, drawn = self._mean_parameters, draws_in_words(self)
        by_state = {name: mean[name] for name, dims in self.spec.dims.items() if dims == ("state",)}
        with np.errstate(divide="ignore"):
            by_state["duration"] = 1 / (1 - np.diag(mean["transition"]))
        facts = {**self.spec.facts(), "draws": "none: given" if self.method == "given" else drawn}
        return Card("Hidden Markov fit", facts, pd.DataFrame(by_state, index=list(self.states)))
