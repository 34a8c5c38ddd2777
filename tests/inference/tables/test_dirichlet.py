import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import rarecast as rc
from rarecast.inference.tables.population import remainder
from tests.tables.posteriors import REFERENCE
from tests.tables.samples import KEYS, drawn_fit, exact_fit, orders


def line(counts, cells=None, **options):
    """A table of one key with these counts, then empty cells."""
    rows = pd.DataFrame({"cell": range(len(counts)), "n": counts})
    levels = {"cell": range(cells or len(counts))}
    return rc.Table.from_frame(rows, "cell", count="n", levels=levels, **options)


def test_the_reference_closed_forms():
    oracles = pd.read_csv(REFERENCE / "dirichlet_oracles.csv")
    for row in oracles.itertuples():
        fit = exact_fit(line([0, 1, 2, row.n - 3], row.K), row.prior)
        cells = rc.rare_cells(fit, population_size=row.N, threshold=row.delta)
        found = cells.query({"cell": row.f}).iloc[0]
        no_more = rc.rare_cells(fit, population_size=row.N, threshold=row.f + 1)
        assert [
            fit.alpha,
            found["skewness"],
            found["p_low_rate"],
            found["p_rare"],
            no_more.query({"cell": row.f})["p_rare"][0],
        ] == pytest.approx(
            [row.alpha, row.skew, row.p_Np_below, row.p_F_below, row.p_no_more], rel=1e-6
        )


@pytest.mark.parametrize(
    ("counts", "alpha", "population", "threshold"),
    [
        ([0, 1, 2, 7], 0.5, 40, 5),
        ([0, 1, 30, 400, 569], 0.08, 300_000, 9000.5),
        ([1, 3], 1e-8, 200_000, 50_000),
        ([5, 0], 0.01, 100_000, 99_990),
    ],
)
def test_every_summary_against_the_whole_beta_binomial(counts, alpha, population, threshold):
    fit, n = exact_fit(line(counts), alpha), sum(counts)
    found = rc.rare_cells(fit, population_size=population, threshold=threshold).query({})
    for f, cell in zip(counts, found.itertuples(), strict=True):
        law = stats.betabinom(population - n, f + alpha, n - f + alpha * (len(counts) - 1))
        size = np.arange(f, f + population - n + 1)
        mass = law.pmf(size - f)
        quantiles = size[np.searchsorted(mass.cumsum(), [0.05, 0.5, 0.95])]
        assert cell.population_mean == pytest.approx(f + law.mean())
        assert cell.population_sd == pytest.approx(law.std())
        assert mass[cell.population_mode - f] == pytest.approx(mass.max(), rel=1e-6)
        assert [cell.population_q05, cell.population_median, cell.population_q95] == pytest.approx(
            quantiles, rel=2e-5
        )
        assert cell.p_rare == pytest.approx(mass[size < threshold].sum(), abs=1e-6)
        assert cell.p_unique == pytest.approx(mass[size == 1].sum(), rel=1e-6)
        assert cell.match_risk == pytest.approx((mass / size.clip(1))[size > 0].sum(), rel=1e-6)


def test_a_population_of_billions():
    population, n = 8_000_000_000, 1000
    cells = rc.rare_cells(exact_fit(line([1, 999]), 1.0), population_size=population, threshold=1e7)
    cell, trials, share = cells.to_frame().iloc[0], population - n, stats.beta(2, 1000)
    # E[1 / (1 + Binomial(m, p))] = (1 - (1 - p)^(m + 1)) / ((m + 1) p)
    match_risk = integrate.quad(lambda p: share.pdf(p) / (trials + 1) / p, 0, 0.05)[0]
    assert cell["match_risk"] == pytest.approx(match_risk, rel=1e-5)
    assert cell["p_rare"] == pytest.approx(share.cdf(1e7 / trials), abs=1e-6)
    assert cell["p_unique"] == pytest.approx(1000 * 1001 / (trials + 1000) / (trials + 1001))


def test_exact_draws_have_the_moments_of_the_posterior():
    p = exact_fit(line([1, 4, 9], cells=6), 0.3, draws=2000).to_xarray()["p"]
    law = stats.dirichlet([1.3, 4.3, 9.3, 0.9])
    assert (abs(p.mean(["chain", "draw"]) - law.mean()) < 4 * np.sqrt(law.var() / 4000)).all()
    assert stats.kstest(p[..., 3].values.ravel(), stats.beta(0.9, 14.9).cdf).pvalue > 1e-3


def test_the_pymc_model_is_the_same_model():
    import pymc as pm

    model = rc.Dirichlet(line([1, 4, 9], cells=6), prior=0.3)
    declared, p = model.pymc_model, np.array([0.1, 0.3, 0.5, 0.1])
    logp = pm.logp(declared["p"], p) + pm.logp(declared["counts"], [1, 4, 9, 0]).sum()
    expected = stats.dirichlet.logpdf(p, [0.3, 0.3, 0.3, 0.9])
    expected += stats.multinomial.logpmf([1, 4, 9, 0], 14, p)
    assert logp.eval({declared["p"]: p}, mode="FAST_COMPILE") == pytest.approx(expected)
    observed = declared.rvs_to_values[declared["counts"]].eval(mode="FAST_COMPILE")
    assert observed.tolist() == [1, 4, 9, 0]


def test_draws_alone_lead_to_the_closed_forms():
    table = rc.Table.from_frame(orders(), KEYS)
    options = {"population_size": 30_000, "threshold": 90}
    exact = rc.rare_cells(exact_fit(table, 0.5), **options).query({})
    drawn = rc.rare_cells(drawn_fit(table, 0.5), **options).query({})
    sd, error = exact["population_sd"], abs(drawn.iloc[:, 3:] - exact.iloc[:, 3:])
    allowed = 4.5 / np.sqrt(1000)  # standard errors, for a quantity of unit spread
    assert (error["population_mean"] < allowed * sd).all()
    assert (error["population_sd"] < 2 * allowed * sd).all()
    assert (error["population_median"] < 1.3 * allowed * sd + 1).all()
    assert (error[["population_q05", "population_q95"]].max(axis=1) < 6 * allowed * sd).all()
    assert (error["population_mode"] < 0.6 * sd).all()
    assert error["skewness"].mean() < 0.3
    for name in ("p_rare", "p_low_rate", "p_unique", "match_risk"):
        assert (error[name] < allowed * np.sqrt(exact[name] * (1 - exact[name]) + 2e-3)).all()


@pytest.mark.parametrize("chunk", [4000, remainder.CHUNK_VALUES])
def test_the_minimum_against_enumeration(chunk, monkeypatch):
    monkeypatch.setattr(remainder, "CHUNK_VALUES", chunk)
    cells = rc.rare_cells(exact_fit(line([1, 2, 1], cells=4), 0.5), population_size=16)
    grid = np.indices((13,) * 3).reshape(3, -1).T
    grid = np.column_stack([grid, 12 - grid.sum(1)])[grid.sum(1) <= 12]
    mass = stats.dirichlet_multinomial.pmf(grid, [1.5, 2.5, 1.5, 0.5], 12)
    counts = grid + np.array([1, 2, 1, 0])
    for draws, least in [
        (cells.minimum(), counts[:, :3].min(1)),
        (cells.minimum(lambda frame: frame["sample_count"] == 1), counts[:, [0, 2]].min(1)),
        (cells.minimum({"cell": [1, 3]}), counts[:, 1]),
        (cells.minimum({"cell": [1, 3]}, sampling_zeros=True), counts[:, [1, 3]].min(1)),
        (cells.minimum(pd.DataFrame({"cell": [3, 0, 0]})), counts[:, [0, 3]].min(1)),
    ]:
        expected = np.bincount(least, mass, 17).cumsum()
        found = np.bincount(draws, minlength=17).cumsum() / 4000
        assert abs(found - expected).max() < 2 / np.sqrt(4000)  # Kolmogorov's bound at 0.001


def test_the_minimum_expected_count_of_one_cell_is_beta():
    cells = rc.rare_cells(exact_fit(line([1, 2, 1], cells=4), 0.5), population_size=1000)
    draws = cells.minimum({"cell": 1}, expected=True)
    assert stats.kstest(draws / 1000, stats.beta(2.5, 3.5).cdf).pvalue > 1e-3


def test_leave_one_out_matches_its_closed_form():
    counts = np.array([12, 30, 58])
    fit = exact_fit(line(counts), 1.0, draws=1000)
    expected = counts @ np.log(counts / 102)
    # Each record's estimate has standard error sd(log p) / sqrt(draws); a cell's records share it.
    error = counts @ np.sqrt(special.polygamma(1, counts)) / np.sqrt(2000)
    assert az.loo(fit.idata).elpd == pytest.approx(expected, abs=3 * error)
    assert fit.log_likelihood_draws()["log_likelihood"]["records"].shape == (2, 1000, 100)


def test_simulated_samples_are_dirichlet_multinomial():
    table = line([1, 2, 5], cells=30, structural_zeros={"cell": range(20, 30)})
    for fit in (exact_fit(table, 0.2), drawn_fit(line([1, 2, 5], cells=20), 0.2)):
        check = fit.predictive_check(random_seed=1)
        frame, replicated = check.to_frame(), check.to_xarray()["replicated"].to_numpy()
        a = np.array([1.2, 2.2, 5.2] + [0.2] * 17)
        law = stats.betabinom(8, a, a.sum() - a)
        expected = [*(law.pmf(size).sum() for size in range(1, 5)), *law.mean()]
        rows = [*range(4), *range(10, 30)]
        error = replicated.std(axis=0)[rows] / np.sqrt(len(replicated)) + 0.01
        assert (abs(frame["mean"][rows] - expected) < 4 * error).all()
        assert frame["observed"][:5].tolist() == [1, 1, 0, 0, 1]
        assert not replicated[:, 30:].any()


@pytest.mark.parametrize("prior", ["trybla", 0, -1, float("nan"), None])
def test_a_bad_prior_is_refused(prior):
    with pytest.raises(rc.InputError, match="prior"):
        rc.Dirichlet(line([1, 2]), prior=prior)
