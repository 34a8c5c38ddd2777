"""Lags, switching slopes, formulas and durations, against an enumeration of every path."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import interpolate, special, stats

import rarecast as rc
from tests.hmm import oracle

CHAIN = {"initial": [0.6, 0.4], "transition": [[0.8, 0.2], [0.3, 0.7]]}
NORMAL = {"states": 2, "emission": "normal", "mean": [0.0, 2.0], "sd": [1.0, 0.7], **CHAIN}
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": range(9),
        "y": RNG.normal(1, 1.3, 9),
        "n": RNG.poisson(4, 9),
        "z": RNG.random(9),
        "shop": [*"aabcabaca"],
        "open": [True, False, True] * 3,
    }
)


def sequences(frame=FRAME, value="y"):
    return rc.Sequences.from_frame(frame, time="day", value=value)


def fit_at(model, **parameters):
    """A fit of one draw, with any parameter not given drawn at random."""
    rng, spec = np.random.default_rng(1), model.spec
    values = {name: rng.normal(0, 0.5, spec.shape(dims)) for name, dims in spec.dims.items()}
    values |= {name: NORMAL[name] for name in ("mean", "sd", *CHAIN)} | parameters
    draws = {k: (("chain", "draw", *spec.dims[k]), [[value]]) for k, value in values.items()}
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(draws, spec.coords)})
    return rc.HMMFit(idata=idata, method="given", spec=spec), values


def assert_matches(fit, data, density, **chain):
    total, filtered, smoothed, best = oracle.solve([density], **CHAIN | chain)
    assert fit.log_likelihood(data) == pytest.approx(total, abs=1e-9)
    np.testing.assert_allclose(fit.filter(data).probabilities, filtered, atol=1e-9)
    np.testing.assert_allclose(fit.smooth(data).probabilities, smoothed, atol=1e-9)
    assert fit.viterbi(data).astype(int).values.tolist() == best.tolist()


def test_switching_slopes_and_lags_of_counts_with_a_gap():
    frame = FRAME.assign(n=FRAME["n"].mask(FRAME["day"] == 4))
    fit = rc.HMMFit.from_parameters(
        states=2,
        emission="poisson",
        mean=[1.5, 3],
        switching_slope={"z": [0.4, -0.6]},
        switching_ar=[[0.5, 0.1]],
        **CHAIN,
    )
    n, z, lag = (x.to_numpy()[:, None] for x in (frame["n"], frame["z"], frame["n"].shift()))
    mean = [1.5, 3] * np.exp(z * [0.4, -0.6]) * (lag + 0.5) ** np.array([0.5, 0.1])
    assert_matches(fit, sequences(frame, "n"), np.nan_to_num(stats.poisson.logpmf(n, mean)))


def test_a_spline_and_a_cycle_in_the_mean_and_in_the_moves():
    formulas = {"formula": "bs(z, df=4) + cyclic(day, 7)", "transition_formula": "bs(z, df=4)"}
    fit, values = fit_at(rc.HMM(sequences(), states=2, emission="normal", **formulas))
    z, angle = FRAME["z"].to_numpy(), 2 * np.pi * FRAME["day"] / 7
    knots = [*[z.min()] * 4, np.median(z), *[z.max()] * 4]
    spline = interpolate.BSpline.design_matrix(z, knots, 3).toarray()[:, 1:]
    design = np.column_stack([spline, np.cos(angle), np.sin(angle)])
    design -= design.mean(axis=0)
    mean = NORMAL["mean"] + (design @ values["slope"])[:, None]
    density = stats.norm.logpdf(FRAME[["y"]], mean, NORMAL["sd"])
    odds = design[:, :4] @ values["transition_slope"]
    moving = special.expit(special.logit([0.2, 0.3]) + odds).T
    matrices = np.array([[1 - moving[0], moving[0]], [moving[1], 1 - moving[1]]])
    assert_matches(fit, sequences(), density, transition=matrices.transpose(2, 0, 1))


def test_durations_are_negative_binomial_with_the_same_mean():
    shapes, stay = np.array([1, 3]), np.diag(CHAIN["transition"])
    fit = rc.HMMFit.from_parameters(**NORMAL, duration_shape={"1": 3})
    extra = stay / (1 - stay)
    lasting = [stats.nbinom(m, m / (m + e), loc=1) for m, e in zip(shapes, extra, strict=True)]
    assert [one.mean() for one in lasting] == pytest.approx(1 / (1 - stay))

    def log_probability(path):
        """The first stay is met at a random time, and the last may go on."""
        spells = np.split(path, np.flatnonzero(np.diff(path)) + 1)
        first, total = lasting[path[0]], CHAIN["initial"][path[0]]
        if len(spells) == 1:
            return np.log(total * first.sf(np.arange(len(path) - 1, 500)).sum() / first.mean())
        total *= (
            first.sf(len(spells[0]) - 1) / first.mean() * lasting[path[-1]].sf(len(spells[-1]) - 1)
        )
        return np.log(total) + sum(lasting[s[0]].logpmf(len(s)) for s in spells[1:-1])

    paths, y = np.array([*product([0, 1], repeat=6)]), FRAME["y"][:6].to_numpy()
    density = stats.norm.logpdf(y, np.take(NORMAL["mean"], paths), np.take(NORMAL["sd"], paths))
    joint = density.sum(axis=1) + [log_probability(path) for path in paths]
    data = sequences(FRAME[:6])
    assert fit.log_likelihood(data) == pytest.approx(special.logsumexp(joint), abs=1e-9)
    np.testing.assert_allclose(fit.smooth(data).probabilities[:, 1], special.softmax(joint) @ paths)


@pytest.mark.parametrize(
    "options",
    [
        {"ar": 2, "ar_form": "mean", "switching": ["z", "ar"]},
        {"ar": 3, "formula": "cr(z, df=3) + shop * open + poly(day, 2) + log(z)"},
        {"duration_shape": 2, "transition_formula": "cc(z, df=3) + C(n)", "order_by": "sd"},
        {"formula": "smooth(z, 4)", "switching": "z"},
    ],
    ids=str,
)
def test_a_saved_fit_resumes_row_by_row_as_if_it_had_seen_them_all(options, tmp_path):
    fit, _ = fit_at(rc.HMM(sequences(), states=2, emission="normal", **options))
    fit.save(tmp_path / "fit.nc")
    loaded, resume, found = rc.load(tmp_path / "fit.nc"), None, []
    assert loaded.spec == fit.spec
    for day in [0, 1], [2], [3], [4, 5, 6, 7], [8]:
        belief = loaded.filter(loaded.sequences(FRAME.iloc[day]), resume=resume)
        resume = belief.checkpoint
        if day == [2]:  # once through a file, while the lags still reach back to the first rows
            belief.checkpoint.save(resume := tmp_path / "checkpoint.nc")
        found.append(belief.probabilities)
    np.testing.assert_allclose(np.vstack(found), fit.filter(sequences()).probabilities, atol=1e-6)


def test_a_level_that_the_fit_never_saw_gets_the_average_effect_and_a_warning():
    model = rc.HMM(sequences(), states=2, emission="normal", covariates="shop")
    fit, _ = fit_at(model, slope=[1.0, 2.0])
    new = pd.DataFrame({"day": [0], "y": [1.0], "shop": ["z"]})
    with pytest.warns(UserWarning, match="'shop' has levels that the fit never saw: 'z'"):
        found = fit.log_likelihood(fit.sequences(new))
    average = CHAIN["initial"] @ stats.norm.pdf(1, NORMAL["mean"], NORMAL["sd"])
    assert found == pytest.approx(np.log(average))


@pytest.mark.filterwarnings("error")
def test_booleans_are_the_same_however_they_are_spelt():
    spelt = FRAME.assign(open=FRAME["open"].map({True: "TRUE", False: "false"}))
    for fitted, scored in (FRAME, spelt), (spelt, FRAME):
        fit, _ = fit_at(rc.HMM(sequences(fitted), states=2, emission="normal", covariates="open"))
        assert fit.log_likelihood(sequences(scored)) == fit.log_likelihood(sequences(fitted))
    chances = {True: [0.9, 0.2], False: [0.1, 0.8]}
    fit = rc.HMMFit.from_parameters(
        states=2, emission="categorical", probabilities=chances, **CHAIN
    )
    assert fit.log_likelihood(sequences(spelt, "open")) == fit.log_likelihood(
        sequences(FRAME, "open")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "y ~ z"}, "only the right side"),
        ({"formula": "z +* shop"}, "Cannot read the formula"),
        ({"formula": "print(z)"}, "Unknown function in a formula: 'print'"),
        ({"formula": "bs(z, df=len(z))"}, "Cannot use bs"),
        ({"formula": "bs(z, df=1)"}, "Cannot use bs"),
        ({"formula": "bs(zz)"}, "Did you mean 'z'"),
        ({"formula": "log(day)"}, "row 1: log.day. is not a finite number"),
        ({"formula": "smooth(z):shop"}, "cannot be part of an interaction"),
        ({"switching": "ar"}, "Unknown column 'ar'"),
        ({"ar": 1.5}, "whole number of lags"),
        ({"ar": 9}, "No value follows 9 others"),
        ({"ar": 7, "ar_form": "mean"}, "256 hidden states"),
        ({"duration_shape": {"raer": 2}}, "Did you mean 'rare'"),
        ({"duration_shape": 0}, "whole numbers from 1 up"),
        ({"order_by": "sd", "shared": "sd"}, "Unknown parameter to order by"),
    ],
    ids=str,
)
def test_a_mistaken_option_is_named(options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.HMM(sequences(), emission="normal", **options)


def test_simulation_follows_its_own_lags_and_keeps_an_entity_called_state():
    frame = oracle.panel([500] * 8, y=0.0).rename(columns={"who": "state"})
    known = rc.HMMFit.from_parameters(**NORMAL, ar=[0.6], ar_form="mean")
    drawn = known.simulate(
        rc.Sequences.from_frame(frame, entity="state", time="day", value="y"), random_seed=1
    )
    assert drawn["state"].equals(frame["state"])
    apart = drawn["y"] - np.take(NORMAL["mean"], drawn["hidden_state"].astype(int))
    assert apart.autocorr() == pytest.approx(0.6, abs=4 * np.sqrt(0.64 / 4000))


def test_given_parameters_whose_names_contain_slope():
    frame = FRAME.rename(columns={"y": "slope"})
    fit = rc.HMMFit.from_parameters(
        states=["flat", "slope up"],
        emission={"slope": "normal", "n": "poisson"},
        mean_slope=[0, 2],
        sd_slope=1,
        mean_n=[3, 5],
        **CHAIN,
    )
    density = stats.norm.logpdf(frame[["slope"]], [0, 2]) + stats.poisson.logpmf(
        frame[["n"]], [3, 5]
    )
    total = oracle.solve([density], **CHAIN)[0]
    assert fit.log_likelihood(sequences(frame, ["slope", "n"])) == pytest.approx(total)


def test_splines_in_the_mean_and_the_moves_agree_with_depmixs4():
    folder = Path(__file__).parents[2] / "reference"
    theirs = json.loads((folder / "spline.json").read_text())
    rate = json.loads((folder / "markov_switching.json").read_text())["federal_funds"]["values"]
    data = sequences(pd.DataFrame({"y": rate[1:], "last": rate[:-1], "day": range(len(rate) - 1)}))
    options = {
        "formula": "bs(day, df=5)",
        "switching": "day",
        "transition_formula": "bs(last, df=3)",
    }
    second, odds = special.expit(theirs["odds"][0]), np.array(theirs["odds"][1:])
    fit, _ = fit_at(
        rc.HMM(data, states=2, emission="normal", **options),
        **{name: theirs[name] for name in ("initial", "mean", "sd")},
        switching_slope=theirs["slope"],
        transition=np.column_stack([1 - second, second]),
        transition_slope=odds * [1, -1],
    )
    assert fit.log_likelihood(data) == pytest.approx(theirs["log_likelihood"], abs=1e-6)
    np.testing.assert_allclose(fit.smooth(data).probabilities[:, 0], theirs["smoothed"], atol=1e-8)
