"""What must not change a table's results, and what must."""

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.tables.population import remainder
from tests.tables.samples import KEYS, drawn_fit, exact_fit, orders, stacked_fit


def decide(fitted, rows):
    fit = fitted(rc.Table.from_frame(rows, KEYS, ordinal="size"), 0.1)
    return rc.rare_cells(fit, population_size=1200)


@pytest.fixture(scope="module", params=[exact_fit, drawn_fit, stacked_fit])
def fitted(request):
    return request.param


@pytest.fixture(scope="module")
def cells(fitted):
    return decide(fitted, orders(120))


def test_row_order_and_the_names_of_levels_change_nothing(fitted, cells):
    rows, rng = orders(120), np.random.default_rng(0)
    order = rng.permutation(120)
    renamed = rows.replace(dict(zip("NESWC", "abcde", strict=True)) | {"p0": "zz", "p3": "$a"})
    plain, changed = cells, decide(fitted, renamed.iloc[order])
    expected = plain.records().iloc[order].reset_index(drop=True)
    scores = slice("p_rare", "is_rare")
    pd.testing.assert_frame_equal(changed.records().loc[:, scores], expected.loc[:, scores])
    first, second = (rc.disclosure_risk(c.fit, population_size=1200) for c in (plain, changed))
    assert first.to_dict() == second.to_dict()


@pytest.mark.parametrize("seed", range(10))
def test_equally_common_levels_are_not_ordered_by_name(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({key: rng.permutation(np.arange(60) % 6) for key in "abc"})
    renamed = rows.map(rng.permutation(6).__getitem__)
    first, second = (rc.Table.from_frame(each, list("abc")) for each in (rows, renamed))
    np.testing.assert_array_equal(first.codes, second.codes)


def test_scoring_in_chunks_is_scoring_whole(cells):
    new = orders(60, seed=1)
    new.loc[::7, "product"] = "unheard of"
    parts = [cells.records(new[start : start + 25]) for start in (0, 25, 50)]
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), cells.records(new))
    assert list(cells.records(new[:0])) == list(parts[0])


def test_the_size_of_internal_chunks_changes_nothing(monkeypatch):
    fit = drawn_fit(rc.Table.from_frame(orders(), KEYS), 0.1)
    whole = rc.rare_cells(fit, population_size=9000).to_frame()
    risk = rc.disclosure_risk(fit, population_size=9000).to_frame()
    monkeypatch.setattr(remainder, "CHUNK_VALUES", 7000)
    pd.testing.assert_frame_equal(rc.rare_cells(fit, population_size=9000).to_frame(), whole)
    pd.testing.assert_frame_equal(rc.disclosure_risk(fit, population_size=9000).to_frame(), risk)


def test_p_rare_rises_with_the_threshold(cells):
    fit, rows = cells.fit, orders(200, seed=1)
    p_rare = np.array(
        [
            rc.rare_cells(fit, population_size=6000, threshold=t).records(rows)["p_rare"]
            for t in (1, 2, 2.5, 10, 65, 66, 300, 20_000)
        ]
    )
    assert (np.diff(p_rare, axis=0) >= -1e-12).all()
    assert not p_rare[0].any()
    np.testing.assert_allclose(p_rare[-1], 1)


def test_all_cells_add_up_to_the_population(cells):
    every, draws = cells.query({}), cells.fit.draw_count
    empty = every[every["sample_count"] == 0]
    # A stack draws each empty cell apart from the rest, so their errors add in squares.
    allowed = 4 * np.sqrt((every["population_sd"] ** 2).sum() / draws)
    assert every["population_mean"].sum() == pytest.approx(1200, abs=allowed)
    assert cells.sampling_zeros()["population_mean"] == pytest.approx(
        empty["population_mean"].sum(), abs=allowed
    )
