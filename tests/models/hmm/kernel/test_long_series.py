"""The lanes against the plain recursion in logs, on series too long to enumerate."""

import numpy as np
import pytest

import rarecast as rc
from rarecast.inference.hmm.filtering.paths import forecasts, step_densities
from rarecast.models.hmm.data.observations import Observations
from rarecast.models.hmm.kernel import calls, reference
from rarecast.models.hmm.kernel.likelihood import Likelihood
from rarecast.models.hmm.maths import NUMPY
from tests.hmm import oracle

CHAINS = {
    "mixing": {"transition": [[0.97, 0.03], [0.2, 0.8]]},
    "absorbing": {"transition": [[0.999, 0.001], [0, 1]]},
    "levels, moves": {
        "transition": [[0.97, 0.03], [0.2, 0.8]],
        "level_sd": 0.3,
        "transition_slope": {"w": [0.5, -1]},
    },
}


def packed(fit, sequences):
    return Likelihood(fit.spec, Observations.of(sequences, fit.spec))


def plainly(likelihood, draw):
    """Each row's predicted probabilities and log score."""
    chain, (matrix, row_step) = likelihood.arrays(draw), likelihood.steps
    with np.errstate(divide="ignore"):
        moves = np.log(chain.transition)
    predicted, score = reference.forward(
        chain.start[0], moves, matrix, step_densities(likelihood, draw)
    )
    return np.exp(predicted[row_step]), score[row_step]


def case(name, lengths):
    """In the absorbing chain, the first state falls far below 1e-308 and then comes back."""
    rng = np.random.default_rng(0)
    frame = oracle.panel(lengths, w=lambda n: rng.integers(0, 3, n))
    frame["x"] = rng.exponential(np.where(frame["day"].between(100, 400), 40, 2))
    frame = frame[(rng.random(len(frame)) < 0.9) | (frame["day"] == 0)]
    fit = rc.HMMFit.from_parameters(**oracle.PAPER | {"initial": [0.7, 0.3]} | CHAINS[name])
    return fit, rc.Sequences.from_frame(frame, entity="who", time="day", value="x")


@pytest.mark.parametrize(
    ("name", "lengths"),
    [*((name, [9900, 20, 1]) for name in CHAINS), ("absorbing", [4500] * 9)],
    ids=[*CHAINS, "absorbing, side by side"],
)
def test_likelihood_filter_and_gradient(name, lengths):
    fit, sequences = case(name, lengths)
    likelihood, (draw,) = packed(fit, sequences), fit.parameter_draws(1)
    assert likelihood.layout.in_pieces == (len(lengths) == 3)
    predicted, score = plainly(likelihood, draw)
    for found, expected in zip(forecasts(likelihood, draw), (predicted, score), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-8)
    totals = np.bincount(sequences.entity_index, score)
    np.testing.assert_allclose(likelihood.log_likelihood(draw), totals, rtol=1e-11)

    joint = predicted * np.exp(likelihood.rows.log_density(NUMPY, fit.spec, draw, 0))
    filtered = joint.sum(axis=1) / np.exp(score)[:, None]
    np.testing.assert_allclose(fit.filter(sequences).probabilities, filtered, atol=1e-9)

    chain = likelihood.arrays(draw)
    by_step = np.zeros((len(lengths), max(lengths)))
    calls.run(("scores",), chain, by_step)
    np.testing.assert_allclose(by_step[sequences.entity_index, sequences.step], score, atol=1e-8)
    for field, slope in zip(chain._fields[:3], calls.gradient(chain)[1], strict=False):
        value = getattr(chain, field)
        step = 1e-6 * value * np.random.default_rng(1).normal(size=value.shape)
        up, down = (
            calls.log_likelihood(chain._replace(**{field: value + s})) for s in (step, -step)
        )
        assert (slope * step).sum() == pytest.approx((up - down).sum() / 2, rel=1e-5, abs=2e-10)


def test_a_long_series_resumes_where_it_stopped():
    fit, whole = case("mixing", [3000])
    early = (whole.frame["day"] < 2001).to_numpy()
    first, second = (
        rc.Sequences.from_frame(whole.frame[part], entity="who", time="day", value="x")
        for part in (early, ~early)
    )
    resumed = fit.filter(second, resume=fit.filter(first).checkpoint)
    np.testing.assert_allclose(resumed.probabilities, fit.filter(whole).probabilities[~early])


@pytest.mark.parametrize("lengths", [[20_000, 3], [5, 130, 1] * 7], ids=["pieces", "side by side"])
def test_rows_in_order_are_copied_to_the_same_places(lengths, monkeypatch):
    frame = oracle.panel(lengths, x=np.random.default_rng(2).standard_exponential)
    sequences = rc.Sequences.from_frame(frame, entity="who", time="day", value="x")
    (draw,) = (fit := case("mixing", [1])[0]).parameter_draws(1)
    predicted, score = plainly(likelihood := packed(fit, sequences), draw)
    joint = predicted * np.exp(likelihood.rows.log_density(NUMPY, fit.spec, draw, 0))
    monkeypatch.setattr("rarecast.models.hmm.kernel.layout._WORTH_RUNS", 1)
    assert packed(fit, sequences).layout.runs is not None
    expected = joint[:, 0] / np.exp(score)[:, None]
    np.testing.assert_allclose(fit.filter(sequences).probabilities, expected, atol=1e-12)


def test_zeros_alone_do_not_send_a_pass_into_logs(monkeypatch):
    fit, sequences = case("absorbing", [90] * 20)
    asked, compiled = [], calls.compiled
    monkeypatch.setattr(calls, "compiled", lambda *key: asked.append(key[-1]) or compiled(*key))
    calls.gradient(packed(fit, sequences).arrays(fit.parameter_draws(1)[0]))
    assert asked == [False]
