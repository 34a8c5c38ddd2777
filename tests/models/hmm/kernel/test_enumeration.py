"""The kernel against the sum over every path."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import rarecast as rc
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.kernel import calls
from rarecast.models.hmm.kernel.likelihood import Likelihood
from tests.hmm import oracle
from tests.hmm.oracle import CHAIN, EMISSIONS, PAPER, panel

RAGGED = [1, 2, 5, 4, 3] * 4  # enough entities to fill one block of lanes and begin another


def sequences_of(frame, **options):
    return rc.Sequences.from_frame(frame, entity="who", time="day", value="x", **options)


def assert_solves(fit, sequences, solutions):
    totals, filtered, smoothed, best = zip(*solutions, strict=True)
    assert fit.log_likelihood(sequences) == pytest.approx(sum(totals), abs=1e-9)
    for belief, expected in ((fit.filter, filtered), (fit.smooth, smoothed)):
        found = belief(sequences).probabilities
        np.testing.assert_allclose(found, np.concatenate(expected), atol=1e-11, rtol=0)
    assert fit.viterbi(sequences).values.tolist() == [fit.states[k] for k in np.concatenate(best)]


@pytest.mark.parametrize("lengths", [RAGGED, [6]], ids=["lanes", "one"])
@pytest.mark.parametrize("emission", EMISSIONS)
def test_each_emission(emission, lengths):
    frame = panel(lengths, x=oracle.values_for(emission, np.random.default_rng(0)), n=oracle.TRIALS)
    sequences = sequences_of(frame, trials="n" if emission == "binomial" else None)
    solutions = [oracle.solve([oracle.log_density(emission, x)]) for _, x in frame.groupby("who").x]
    assert_solves(rc.HMMFit.from_parameters(**oracle.parameters(emission)), sequences, solutions)


@pytest.mark.parametrize("emission", EMISSIONS)
def test_entity_levels_with_a_covariate(emission):
    rng = np.random.default_rng(1)
    frame = panel([1, 3, 2] * 2, x=oracle.values_for(emission, rng), z=rng.random, n=oracle.TRIALS)
    sequences = sequences_of(frame, trials="n" if emission == "binomial" else None)
    fit = rc.HMMFit.from_parameters(**oracle.parameters(emission), level_sd=0.6, slope={"z": -0.8})
    levels, weights = oracle.level_grid(0.6)
    solutions = [
        oracle.solve([oracle.log_density(emission, r.x, u - 0.8 * r.z) for u in levels], weights)
        for _, r in frame.groupby("who")
    ]
    assert_solves(fit, sequences, solutions)


@pytest.mark.parametrize("emission", ["exponential", "negative_binomial"], ids=["fused", "table"])
def test_each_entity_is_summed_over_its_own_window_of_levels(emission):
    rng = np.random.default_rng(7)
    frame = panel(RAGGED, x=oracle.values_for(emission, rng))
    fit = rc.HMMFit.from_parameters(**oracle.parameters(emission), level_sd=0.6)
    rows = Observations.of(sequences_of(frame), fit.spec)
    likelihood = Likelihood(fit.spec, rows, group=np.array(RAGGED))  # the longest come last
    entity, lowest = likelihood.layout.entity, rng.integers(0, 20, len(RAGGED))
    counts, (levels, weights), expected = np.array([3, 5]), oracle.level_grid(0.6), []
    for i, (_, x) in enumerate(frame.groupby("who").x):
        own = slice(lowest[i], lowest[i] + counts[(entity == i).any(axis=1)].item())
        densities = [oracle.log_density(emission, x, level) for level in levels[own]]
        expected.append(oracle.solve(densities, weights[own])[0])
    inputs = likelihood.arrays(fit.parameter_draws(1)[0])
    found = calls.log_likelihood(inputs, np.column_stack([lowest[entity], counts]))
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("level_sd", [None, 0.6], ids=["pooled", "levels"])
@pytest.mark.parametrize("lengths", [RAGGED, [6]], ids=["lanes", "one"])
def test_two_states_with_values_far_in_the_tails(lengths, level_sd):
    rng = np.random.default_rng(1)
    frame = panel(lengths, x=lambda n: rng.choice([np.nan, 0.1, 2, 9, 30, 900], n))
    chain = {"initial": [0.7, 0.3], "transition": PAPER["transition"]}
    levels, weights = oracle.level_grid(level_sd) if level_sd else ([0], [1])
    laws = [stats.expon(scale=np.exp(level) * np.array(PAPER["mean"])) for level in levels]
    solutions = [
        oracle.solve([np.nan_to_num(law.logpdf(rows[["x"]])) for law in laws], weights, **chain)
        for _, rows in frame.groupby("who")
    ]
    fit = rc.HMMFit.from_parameters(**PAPER | chain | ({"level_sd": level_sd} if level_sd else {}))
    assert_solves(fit, sequences_of(frame), solutions)


@pytest.mark.parametrize("emission", ["poisson", "negative_binomial", "hurdle_gamma", "lognormal"])
def test_exposure_scales_the_mean(emission):
    rng = np.random.default_rng(2)
    frame = panel([4, 3], x=oracle.values_for(emission, rng), hours=lambda n: rng.uniform(1, 3, n))
    solutions = [
        oracle.solve([oracle.log_density(emission, rows.x, np.log(rows.hours))])
        for _, rows in frame.groupby("who")
    ]
    fit = rc.HMMFit.from_parameters(**oracle.parameters(emission))
    assert_solves(fit, sequences_of(frame, exposure="hours"), solutions)


def test_categories_beside_an_amount_with_covariates_on_the_moves():
    rng = np.random.default_rng(3)
    table = {"a": [0.7, 0.2, 0.1], "b": [0.2, 0.5, 0.3], "c": [0.1, 0.3, 0.6]}
    frame = panel(RAGGED, x=rng.random, kind=lambda n: rng.choice(list(table), n), w=rng.random)
    slopes = rng.normal(size=6)
    fit = rc.HMMFit.from_parameters(
        **CHAIN,
        emission={"x": "exponential", "kind": "categorical"},
        mean_x=oracle.MEAN,
        probabilities_kind=table,
        transition_slope={"w": slopes},
    )
    shift = np.zeros((3, 3))
    shift[~np.eye(3, dtype=bool)] = slopes
    solutions = []
    for _, rows in frame.groupby("who"):
        density = oracle.log_density("exponential", rows.x) + np.log([*rows.kind.map(table)])
        odds = np.log(oracle.TRANSITION) + rows.w.to_numpy()[:, None, None] * shift
        solutions.append(oracle.solve([density], transition=special.softmax(odds, axis=-1)))
    sequences = rc.Sequences.from_frame(frame, entity="who", time="day", value=["x", "kind"])
    assert_solves(fit, sequences, solutions)


def test_known_states():
    rng = np.random.default_rng(4)
    frame = panel(
        RAGGED, x=rng.random, verdict=lambda n: rng.choice([None, None, "low", "high"], n)
    )
    solutions = []
    for _, rows in frame.groupby("who"):
        allowed = [[pd.isna(v) or v == state for state in CHAIN["states"]] for v in rows.verdict]
        density = np.where(allowed, oracle.log_density("exponential", rows.x), -np.inf)
        solutions.append(oracle.solve([density]))
    fit = rc.HMMFit.from_parameters(**oracle.parameters("exponential"))
    assert_solves(fit, sequences_of(frame, known_state="verdict"), solutions)


@pytest.mark.parametrize("lengths", [RAGGED, [6]], ids=["lanes", "one"])
def test_forbidden_moves_and_extreme_values(lengths):
    rng = np.random.default_rng(5)
    frame = panel(lengths, x=lambda n: rng.normal(rng.choice([-60, 1, 4, 9, 90], n)))
    chain = {"initial": [1, 0, 0], "transition": [[0.6, 0.4, 0], [0, 0.5, 0.5], [0, 0, 1]]}
    solutions = [
        oracle.solve([oracle.log_density("normal", x)], **chain) for _, x in frame.groupby("who").x
    ]
    fit = rc.HMMFit.from_parameters(**oracle.parameters("normal") | chain)
    assert_solves(fit, sequences_of(frame), solutions)


def test_the_papers_model_on_a_value_that_underflows():
    minutes = rc.Sequences.from_frame(pd.DataFrame({"x": [600, 1]}), value="x")
    first, second = stats.expon.logpdf([[600], [1]], scale=PAPER["mean"])
    expected = first[0] + special.logsumexp(second, b=[0.97, 0.03])
    assert expected == pytest.approx(-190.1577, abs=1e-4)
    assert rc.HMMFit.from_parameters(**PAPER).log_likelihood(minutes) == pytest.approx(expected)


def test_a_long_sequence_keeps_its_precision():
    x = np.random.default_rng(6).exponential(4, 20_000)
    rows_alike = PAPER | {"initial": [0.9, 0.1], "transition": [[0.9, 0.1]] * 2}
    mixture = stats.expon.pdf(x[:, None], scale=PAPER["mean"]) @ [0.9, 0.1]
    sequences = rc.Sequences.from_frame(pd.DataFrame({"x": x}), value="x")
    found = rc.HMMFit.from_parameters(**rows_alike).log_likelihood(sequences)
    assert found == pytest.approx(np.log(mixture).sum(), rel=1e-13)


def test_a_gap_is_time_passing():
    fit = rc.HMMFit.from_parameters(**oracle.parameters("exponential"))
    frame = pd.DataFrame({"who": 1, "day": [7, 3, 4], "x": [2.0, 30.0, 12.0]})
    total, filtered, *_ = oracle.solve(
        [oracle.log_density("exponential", [30, 12, np.nan, np.nan, 2])]
    )
    assert fit.log_likelihood(sequences_of(frame)) == pytest.approx(total)
    np.testing.assert_allclose(fit.filter(sequences_of(frame)).probabilities, filtered[[4, 0, 1]])


@pytest.mark.parametrize("emission", EMISSIONS)
def test_simulated_values_leave_standard_normal_residuals(emission):
    fit = rc.HMMFit.from_parameters(**oracle.parameters(emission), level_sd=0.3)
    options = {"trials": "n" if emission == "binomial" else None}
    frame = fit.simulate(sequences_of(panel([12] * 200, x=1, n=12), **options), random_seed=7)
    table = fit.predictive_check(sequences_of(frame, **options), random_seed=8).to_frame()
    assert table["z"].abs().max() < 4


def test_residuals_show_memory_that_the_model_lacks():
    truth = rc.HMMFit.from_parameters(**oracle.parameters("poisson"))
    frame = truth.simulate(sequences_of(panel([500], x=1)), random_seed=9)
    forgetful = oracle.parameters("poisson") | {"transition": [CHAIN["initial"]] * 3}
    check = rc.HMMFit.from_parameters(**forgetful).predictive_check(
        sequences_of(frame), random_seed=9
    )
    assert check.to_frame().set_index("statistic").loc["autocorrelation at lag 1", "z"] > 4
