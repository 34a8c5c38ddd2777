import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import softmax

import rarecast as rc

COUNTS = np.array([9, 4, 2, 1])


@pytest.fixture(scope="module")
def model():
    frame = pd.DataFrame({"kind": np.repeat(list("abcd"), COUNTS)})
    return rc.Dirichlet(rc.Table.from_frame(frame, keys=["kind"]), prior=1.0)


def compare(model, *samplers, **options):
    return rc.compare_samplers(model, samplers, random_seed=1, progressbar=False, **options)


def conjugate(model, chains, draws, rng, prior_count=1):
    return {"p": rng.dirichlet(COUNTS + prior_count, (chains, draws))}


def off_by_one(model, chains, draws, rng):
    return conjugate(model, chains, draws, rng, prior_count=2)


def random_walk(model, *, draws, chains, random_seed, tune=100, jacobian=True):
    """Metropolis on the log odds of each cell against the first, one draw kept in five."""
    rng = np.random.default_rng(random_seed)

    def log_density(odds):
        return (odds - np.logaddexp.reduce(odds, axis=1, keepdims=True)) @ (COUNTS + jacobian)

    odds, kept = np.zeros((chains, 4)), []
    for _ in range(tune + 5 * draws):
        proposal = odds + rng.normal(size=odds.shape) * [0, 0.7, 0.7, 0.9]
        accept = np.log(rng.random(chains)) < log_density(proposal) - log_density(odds)
        odds = np.where(accept[:, None], proposal, odds)
        kept.append(odds)
    return {"p": softmax(np.stack(kept[tune::5], axis=1), axis=2)}


def no_jacobian(model, **options):
    return random_walk(model, jacobian=False, **options)


def test_right_samplers_agree(model):
    result = compare(model, "exact", conjugate, random_walk)
    table = result.to_frame()
    assert result.ok
    assert table["verdict"].to_dict() == {
        "exact": "reference",
        "conjugate": "agrees",
        "random_walk": "agrees",
    }
    assert table.loc["random_walk", "ess_bulk"] < table.loc["exact", "ess_bulk"] / 2
    assert result.draws["random_walk"]["posterior"]["p"].dims == ("chain", "draw", "cell")
    assert result.to_xarray()["z"].sizes == {"sampler": 3, "parameter": 4, "statistic": 3}
    assert "they agree" in repr(result)


@pytest.mark.parametrize("faulty", [off_by_one, no_jacobian])
def test_a_planted_fault_is_caught(model, faulty):
    result = compare(model, "exact", conjugate, faulty)
    assert result.to_frame()["verdict"].tolist() == ["reference", "agrees", "differs"]
    assert not result.ok
    assert result.problems[0].startswith(f"{faulty.__name__} differs from exact")


def test_the_share_of_decisions_that_change(model):
    # The cell of one record has P(F < 20) near 0.65 under the right prior, 0.48 under the wrong.
    result = compare(
        model, "exact", conjugate, off_by_one, population_size=176, threshold=20, fdr=0.45
    )
    assert result.to_frame()["decisions_changed"].tolist() == [0, 0, 0.25]


def test_too_few_draws_to_tell_is_no_agreement(model):
    result = compare(model, "exact", off_by_one, draws=6)
    assert result.to_frame()["verdict"].iloc[1] == "inconclusive"
    assert "more draws" in result.problems[0]


def test_one_seed_repeats_the_comparison_and_each_sampler_has_its_own(model):
    first, second = (compare(model, "exact", "exact", draws=50) for _ in range(2))
    pd.testing.assert_frame_equal(first.differences, second.differences)
    assert list(first.draws) == ["exact", "exact 2"]
    assert (first.differences["value"] != first.differences["reference"]).all()


def test_labelled_draws_are_matched_by_label(model):
    def reversed_cells(model, seed):
        p = conjugate(model, 2, 500, np.random.default_rng(seed))["p"]
        array = xr.DataArray(p, {"cell": range(4)}, ("chain", "draw", "cell"))[..., ::-1].T
        return xr.DataTree.from_dict({"posterior": xr.Dataset({"p": array, "extra": array})})

    assert compare(model, "exact", reversed_cells).ok


@pytest.mark.parametrize(
    ("samplers", "options", "message"),
    [
        (["exact"], {}, "needs two samplers"),
        (["exact", "nut"], {}, "Did you mean 'nuts'"),
        (["exact", conjugate], {"population": 99}, "Did you mean 'population_size'"),
        (["exact", conjugate], {"var_names": "q"}, "Unknown variable"),
        (["exact", lambda model: None], {}, "returned no posterior"),
        (["exact", lambda model: {"q": np.ones((2, 9))}], {}, r"Use the names \['p'\]"),
        (["exact", lambda model: {"p": np.ones((9, 4))}], {}, r"'chain', 'draw', 4\)"),
        (["exact", lambda model: {"p": np.full((2, 9, 4), np.nan)}], {}, r"NaN for p\[kind=a\]"),
    ],
)
def test_bad_input_is_refused(model, samplers, options, message):
    with pytest.raises(rc.InputError, match=message):
        compare(model, *samplers, draws=10, **options)
