import numpy as np
import pandas as pd
import pytest

import rarecast as rc


def test_it_leads_with_the_notice_and_the_risk(full_pages, table_fit):
    page = full_pages["tables"]
    mean, lower, upper = rc.disclosure_risk(table_fit, population_size=8000).expected_matches
    assert page.text("header .notice").startswith("Confidential.")
    assert page.tile("Expected matches") == f"{mean:.3g} 95% interval {lower:.3g} to {upper:.3g}"
    assert "Dirichlet" in page.text("#verdict")


def test_each_listed_record_is_as_records_has_it(page, people):
    table = rc.Table.from_frame(people, ["sex", "marital", "relationship", "race"])
    options = {"draws": 30, "tune": 30, "chains": 2, "random_seed": 1, "progressbar": False}
    cells = rc.rare_cells(rc.fit(rc.LogLinear(table), **options), population_size=2000)
    records, made = cells.records(), page(cells)
    shown = made.table("#records")
    named = records.iloc[shown["Row"].astype(int) - 1]
    best = cells.to_frame()["match_risk"].nlargest(len(shown))
    np.testing.assert_allclose(named["match_risk"], best)
    np.testing.assert_allclose(shown["Match"].str.strip("%").astype(float), 100 * best, atol=0.05)
    for text, (_, record) in zip(shown["Record"], named.iterrows(), strict=True):
        assert text.startswith(record["reason"])
        assert all(record[key] in text for key in table.keys)
    assert "R-hat" in made.table("#posterior")


def test_the_keys_are_those_counted_by_pandas(full_pages, people):
    keys = people[["sex", "race", "education"]].assign(age=np.digitize(people["age"], [30, 50]))
    alone = {key: (~keys.drop(columns=key).duplicated(keep=False)).sum() for key in keys}
    shown = full_pages["tables"].table("#keys").set_index("Key")["Uniques without it"]
    assert shown.astype(int).to_dict() == alone


def test_a_file_that_is_the_population_ranks_by_surprise(page, table_fit):
    made, counts = page(table_fit), table_fit.table.counts
    assert made.text("h1") == f"{counts[counts < 5].sum()} of 400 records are rare"
    best = rc.rare_cells(table_fit).to_frame()["surprise"].nlargest(15)
    np.testing.assert_allclose(made.table("#records")["Surprise"].astype(float), best, rtol=5e-3)


def test_a_loaded_fit_keeps_its_population(page, table_fit, full_pages, tmp_path):
    table_fit.save(tmp_path / "fit.nc")
    loaded = rc.load(tmp_path / "fit.nc")
    loaded.settings["test"] = {"population_size": 8000}
    made, original = page(loaded), full_pages["tables"]
    assert made.text("header") == original.text("header")
    assert made.table("#records").equals(original.table("#records").drop(columns="Row"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("levels", "size", "headline"),
    [
        (["a"], None, "1 of 1 record is rare"),
        (["a"] * 50 + [None] * 50, 10**6, "None of 100 records is rare"),
    ],
)
def test_the_smallest_tables(page, levels, size, headline):
    fit = rc.fit(rc.Dirichlet(rc.Table.from_frame(pd.DataFrame({"k": levels}), "k")), draws=10)
    assert page(rc.disclosure_risk(fit, population_size=size)).text("h1") == headline


def test_a_what_if_leads_with_the_change(page, table_fit):
    change = rc.disclosure_risk(table_fit, population_size=800).what_if(drop="education")
    made, (before, after) = page(change), change.to_frame().loc["population_uniques"]
    assert made.text("h1").endswith(f"unique in the population, against {before:.0f} before")
    assert f" {after:.0f} record" in made.text("h1")
    assert "“education” is dropped" in made.text("#change")
    shown = made.table("#change").set_index("Records").loc["Unique in the file"]
    assert shown.astype(int).tolist() == change.to_frame().loc["sample_uniques"].tolist()


def test_the_memo_gives_the_figures_and_holds_no_record(page, table_fit):
    safe = rc.protect(table_fit, population_size=800, k=2, sensitive="income")
    made = page(safe)
    assert made.text("h1").startswith(f"{safe.blanks} blanks leave")
    assert made.text("h1").endswith(f"down from {safe.at_risk[0].mean:.0f}")
    assert made.table("#changes")["Blanks"].astype(int).tolist() == safe.by_key["blanks"].tolist()
    assert made.table("#sensitive")["File"].tolist() == ["Before", "After"]
    assert "pattern of blanks can itself tell an intruder" in made.text("#assumptions")
    levels = [
        level for key in ("sex", "race", "education") for level in table_fit.table.levels[key]
    ]
    assert not [level for level in levels if f" {level} " in made.text()]
