"""`HMMFit`: the posterior of a hidden Markov model, ready to score any sequences."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, override

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from rarecast.inference.diagnostics.diagnosis import Check
from rarecast.inference.fit import Fit
from rarecast.inference.formats.atomic import PathLike
from rarecast.inference.hmm.filtering import passes, paths
from rarecast.inference.hmm.filtering.belief import Belief, labelled
from rarecast.inference.hmm.filtering.checkpoint import Checkpoint
from rarecast.inference.hmm.filtering.filter import Filter, check_resumable, refuse_impossible
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief
from rarecast.inference.hmm.parameters import at_prevalence, given_parameters, parameter_draws
from rarecast.inference.samplers.chains import as_tree, in_threads
from rarecast.inference.sampling import at_least
from rarecast.models.arrays import Seed
from rarecast.models.display import Card
from rarecast.models.errors import InputError
from rarecast.models.frames import as_pandas
from rarecast.models.hmm.data.clock import Clock
from rarecast.models.hmm.data.columns import Columns
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.data.partitioned import PartitionedSequences
from rarecast.models.hmm.data.sequences import COUNT, Sequences, read_sequences
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import Parameters
from rarecast.models.hmm.simulation import simulate
from rarecast.models.hmm.specification import Specification
from rarecast.models.partitions import is_dask

if TYPE_CHECKING:
    from rarecast.inference.hmm.residuals import Residuals


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HMMFit(Fit):
    """Draws of an HMM's parameters. Saved, it holds no rows and no entity names."""

    kind = "hmm"

    spec: Specification
    belief_draws: int = 1  # how many draws a belief averages by default

    @classmethod
    def from_parameters(
        cls, *, states: int | Iterable[str], emission: str | Mapping[str, str], **parameters: Any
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
            1 to 0 and so on.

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

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.spec.states

    @property
    def emission(self) -> str | dict[str, str]:
        """The emission's name or, with several value columns, a dict of them."""
        return self.spec.emission_names

    @property
    def columns(self) -> Columns:
        """The arguments with which the fitted sequences were built."""
        if self.spec.columns is None or self.spec.clock is None:
            raise InputError(
                "This fit was made from parameters, so it names no columns. "
                "Score with it in Python, on Sequences.from_frame(...)."
            )
        return self.spec.columns

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the emissions or the transitions depend on."""
        terms = (*self.spec.covariates, *self.spec.transition_covariates)
        return tuple(dict.fromkeys(term.column for term in terms))

    def sequences(self, frame: Any) -> Sequences:
        """New rows, read as the fitted ones were. They need not have the columns of verdicts."""
        events, columns = frame if is_dask(frame) else as_pandas(frame), self.columns
        if columns.known_state not in events.columns:
            columns = replace(columns, known_state=None, known_at=None)
        if columns.value == (COUNT,) and columns.aggregate == "count":
            events = events.assign(**{COUNT: 1})
        return read_sequences(events, columns, self.spec.clock)

    def filter(
        self,
        sequences: Sequences,
        *,
        resume: Checkpoint | PathLike | None = None,
        prevalence: float | None = None,
        draws: int | None = None,
    ) -> Belief:
        """The probability of each state on each row, from its entity's past and present only.

        Parameters
        ----------
        resume
            A checkpoint, or its file, to go on from. Where absent steps are zeros, the rows due
            since the checkpoint are added, and `Belief.sequences` has them.
        prevalence
            Assume this long-run share of the last state, in place of the fitted one.
        draws
            How many posterior draws to average. The default runs from 200 down to 20, since a
            fit to more rows is surer of its parameters.
        """
        if isinstance(sequences, PartitionedSequences):
            return PartitionedBelief.of(self, sequences, resume, prevalence, draws)  # type: ignore[return-value]
        if isinstance(resume, str | os.PathLike):
            resume = Checkpoint.load(resume)
        if resume is None:
            sequences = self._on_clock(sequences, self.spec.clock)
        else:
            check_resumable(resume, self.fingerprint, draws)
            draws = len(resume.log_belief)
            sequences = self._on_clock(sequences, resume.clock, resume)
        return self._filter(resume, self.parameter_draws(draws), prevalence, sequences, None)

    def smooth(self, sequences: Sequences, *, draws: int | None = None) -> Belief:
        """The probability of each state on each row, given all its entity's rows and verdicts."""
        sequences = self._on_clock(sequences, self.spec.clock)
        likelihood, parameters = self.likelihood(sequences), self.parameter_draws(draws)

        def one_pass(draw: int) -> Any:
            return passes.smooth_pass(likelihood.arrays(parameters[draw]))

        probabilities = passes.average(one_pass, len(parameters), likelihood.layout)
        refuse_impossible(probabilities, sequences)
        return Belief(
            probabilities=labelled(probabilities, sequences, self.states),
            sequences=sequences,
            fit=self,
            each_draw=partial(passes.each, one_pass, len(parameters), likelihood.layout),
        )

    def viterbi(self, sequences: Sequences) -> xr.DataArray:
        """(row,): the state's name on each entity's likeliest path, at the posterior mean."""
        path = paths.viterbi(self.likelihood(sequences), self._mean_parameters)
        return xr.DataArray(np.array(self.states)[path], dims="row", name="state")

    def log_likelihood(self, sequences: Sequences, *, draws: int | None = None) -> float:
        """The log probability of the values and any known states, averaged over the posterior."""
        totals = np.sum(
            in_threads(self.likelihood(sequences).log_likelihood, self.parameter_draws(draws)),
            axis=1,
        )
        return float(logsumexp(totals) - np.log(len(totals)))

    def simulate(self, sequences: Sequences, *, random_seed: Seed = None) -> pd.DataFrame:
        """The sequences' frame with new values and a `state` column, under one posterior draw.

        Times, trials, exposure and covariates stay as they are. Every entity gets a new level.
        """
        sequences, rng = (
            self._on_clock(sequences, self.spec.clock),
            np.random.default_rng(random_seed),
        )
        everything = parameter_draws(self.to_xarray(), self.spec)
        return simulate(sequences, self.spec, everything[rng.integers(len(everything))], rng)

    def predictive_check(
        self, sequences: Sequences | None = None, *, random_seed: Seed = None
    ) -> "Residuals":
        """One-step-ahead residuals and their autocorrelation, by default on the fitted rows."""
        from rarecast.inference.hmm.residuals import residuals

        sequences = self.fitted_model.sequences if sequences is None else sequences
        sequences = self._on_clock(sequences, self.spec.clock)
        rng = np.random.default_rng(self.random_seed if random_seed is None else random_seed)
        return residuals(sequences, self.spec, self._mean_parameters, rng)

    def log_likelihood_draws(self) -> xr.DataTree:
        """`idata` with a `log_likelihood` group for `az.loo`, one entry an entity.

        A single series has one entry a row instead: its density given all the other rows.
        """
        from rarecast.inference.hmm.pointwise import with_log_likelihood

        return self.idata if "log_likelihood" in self.idata else with_log_likelihood(self)

    def rolling_forecast(self, *, refits: int = 3, random_seed: Seed = None) -> xr.DataArray:
        """The log score of each row in the last three quarters of time, from earlier rows alone."""
        from rarecast.inference.hmm.pointwise import rolling_forecast

        return rolling_forecast(
            self, refits, self.random_seed if random_seed is None else random_seed
        )

    @property
    def fitted_model(self) -> Any:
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
        return digest.hexdigest()

    def parameter_draws(self, count: int | None) -> list[Parameters]:
        count = self.belief_draws if count is None else at_least(1, "draws", count)
        return parameter_draws(self.to_xarray(), self.spec, count)

    def likelihood(self, sequences: Sequences) -> Likelihood:
        return Likelihood(
            self.spec, Observations.of(self._on_clock(sequences, self.spec.clock), self.spec)
        )

    def _on_clock(
        self, sequences: Sequences, clock: Clock | None, resume: Checkpoint | None = None
    ) -> Sequences:
        """The sequences in the fit's own time steps, which a few rows cannot be trusted to show."""
        if isinstance(sequences, PartitionedSequences):
            raise InputError("Only `filter` works in partitions. Give some entities in memory.")
        if not isinstance(sequences, Sequences):
            raise InputError("Give Sequences, not a frame. `fit.sequences(frame)` builds them.")
        columns = sequences.columns
        untimed = columns.time is None or (self.spec.columns and self.spec.columns.time is None)
        if clock is None or untimed:
            return sequences
        if columns.every is not None and str(clock) != str(sequences.clock):
            raise InputError(
                f"The fit steps by {clock}, the sequences by {sequences.clock}. Use the same."
            )
        seen = (resume.entities, resume.last_step) if resume and columns.absent == "zero" else None
        if clock == sequences.clock and seen is None:
            return sequences
        moved = read_sequences(sequences.events, columns, clock, seen)
        if sequences.verdicts is None or columns.known_state is not None:
            return moved
        states, arrival = sequences.verdicts
        return moved.with_known(states, moved.step + (arrival - sequences.step)[: len(moved)])

    def _filter(
        self,
        resume: Checkpoint | None,
        draws: list[Parameters],
        assumed: float | None,
        sequences: Sequences,
        prevalence: float | None,
    ) -> Belief:
        prevalence = assumed if prevalence is None else prevalence
        used = draws if prevalence is None else [at_prevalence(draw, prevalence) for draw in draws]
        run = Filter(self.spec, used, sequences, resume)
        probabilities, usual_level, checkpoint = run.run(self.fingerprint)
        return Belief(
            probabilities=labelled(probabilities, sequences, self.states),
            sequences=sequences,
            fit=self,
            usual_level=usual_level,
            checkpoint=checkpoint,
            each_draw=partial(passes.each, run.probabilities, len(used), run.layout),
            filter_again=partial(self._filter, resume, draws, prevalence),
        )

    def sampler_checks(self) -> list[Check]:
        if self.method == "given":
            return [Check("convergence", "skipped", "The parameters were given, not sampled.")]
        return super().sampler_checks()

    @override
    def card(self) -> Card:
        sizes, mean = self.to_xarray().sizes, self._mean_parameters
        drawn = f"{sizes['chain']} chains of {sizes['draw']:,} by {self.method}"
        by_state = {name: mean[name] for name, dims in self.spec.dims.items() if dims == ("state",)}
        with np.errstate(divide="ignore"):
            by_state["duration"] = 1 / (1 - np.diag(mean["transition"]))
        facts = {**self.spec.facts(), "draws": "none: given" if self.method == "given" else drawn}
        return Card("Hidden Markov fit", facts, pd.DataFrame(by_state, index=list(self.states)))
