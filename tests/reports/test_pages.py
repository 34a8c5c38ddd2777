"""What holds for every report."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import rarecast as rc
from rarecast.plots.chart import Axis, Chart, Mark, Panel
from rarecast.reports.drawing import html
from rarecast.reports.page import _environment, chance, number, share

JOBS = ["monitoring", "tables"]


def test_a_comparison_names_the_sampler_that_is_wrong(full_pages):
    page = full_pages["samplers"]
    assert page.text("h1") == "<b>$off$ differs from exact"
    assert list(page.table("#samplers")["Verdict"]) == ["reference", "agrees", "differs"]


def test_a_page_refers_to_nothing_outside_itself(full_pages, awkward_pages):
    for page in (*full_pages.values(), *awkward_pages.values()):
        tags = [tag.attrs for tag in page.soup.find_all()]
        links = [v for tag in tags for k, v in tag.items() if re.search("(href|src|srcset)$", k)]
        assert links
        assert all(link.startswith(("data:", "#")) for link in links)
        assert not re.search(r"url\(|@import", page.soup.style.string)
        assert all(chart["aria-label"] for chart in page.soup.select(".chart"))
        assert not any("nan" in path["d"] for path in page.soup.select("path"))


@pytest.mark.parametrize("job", JOBS)
def test_text_stays_text(awkward_pages, awkward, job):
    page = awkward_pages[job]
    assert not page.soup.select("script, [onerror]")
    assert all(name in page.text() for name in awkward[:4])
    assert "_東京\\x07" in page.text()
    drawn = {label.text for label in page.soup.select(".chart span")}
    assert "$5 to $\\frac{" in drawn


def test_the_same_results_give_the_same_bytes(page, evaluation, full_pages):
    assert page(evaluation).path.read_bytes() == full_pages["monitoring"].path.read_bytes()


def test_marks_lie_where_the_ticks_say():
    marks = [
        Mark("line", [1, 10, 50, 100], [0, 5, np.nan, 10]),
        Mark("points", [10], [5], style="^"),
    ]
    panel = Panel(Axis(limits=(1, 100), scale="log"), Axis(limits=(0, 20)), marks)
    drawn = BeautifulSoup(html(Chart([panel], 4), ""), "html.parser")
    assert drawn.select_one(".plot path")["d"] == "M0 2000 1000 1500 M2000 1000 "
    assert drawn.select_one(".pin").attrs == {"x": "50.00%", "y": "75.00%", "class": ["pin"]}
    assert drawn.find("span", "x", string="10")["style"] == "left:50.0%"
    assert drawn.find("span", "y", string="5")["style"] == "bottom:25.0%"


@pytest.mark.parametrize(
    ("start", "end", "labels"),
    [
        ("2024-01-10", "2024-04-10", ["Feb 2024", "Mar 2024", "Apr 2024"]),
        ("2024-01-03", "2024-01-24", ["8 Jan", "15 Jan", "22 Jan"]),
        ("2024-01-03 10:00", "2024-01-04 07:00", ["12:00", "18:00", "04 Jan", "06:00"]),
        ("1987", "2024", ["1990", "2000", "2010", "2020"]),
    ],
)
def test_dates_have_round_ticks(start, end, labels):
    limits = tuple(pd.Timestamp(time).timestamp() / 86_400 for time in (start, end))
    assert list(Axis(limits=limits, form="date").labelled(5).values()) == labels


@pytest.mark.slow
def test_one_seed_gives_the_same_bytes_in_another_process_without_pymc(
    full_pages, table_fit, sampled, people, tmp_path
):
    sampled().save(tmp_path / "hmm.nc")
    people.to_parquet(tmp_path / "people.parquet")
    script = """if True:
        import sys, pandas as pd, rarecast as rc
        keys, frame = ["sex", "race", "education", "age"], pd.read_parquet("people.parquet")
        table = rc.Table.from_frame(frame, keys, bins={"age": [30, 50]})
        fit = rc.fit(rc.Dirichlet(table), draws=50, random_seed=1)
        rc.report(rc.rare_cells(fit, population_size=8000), "table.html")
        rc.report(rc.load("hmm.nc"), "hmm.html")
        assert not {"pymc", "pytensor", "matplotlib", "arviz"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "table.html").read_bytes() == full_pages["tables"].path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("entities", [1, 100, 100_000])
def test_a_million_rows_stay_under_five_megabytes(page, sampled, decided, entities):
    rows = np.arange(1_000_000)
    frame = pd.DataFrame({"subscriber": rows % entities, "day": rows // entities, "minutes": 1.0})
    fit = sampled()
    frame = fit.simulate(decided(frame).rows.belief.sequences, random_seed=1)
    made = page(rc.evaluate(decided(frame, fit=fit), "state"))
    assert made.path.stat().st_size < 5_000_000


def test_a_failure_leaves_the_last_report(tmp_path, table_fit, monkeypatch):
    def full_disk(path, content):
        path.write_text("half a pa")
        raise OSError("No space left on device")

    (path := tmp_path / "report.html").write_text("yesterday")
    monkeypatch.setattr("rarecast.reports.tables.tables_page", lambda *_: "page")
    monkeypatch.setattr(type(path), "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        rc.report(table_fit, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["yesterday"]


def test_results_that_do_not_belong_together(
    tmp_path, table_fit, evaluation, known, calls, decided
):
    cells = rc.rare_cells(table_fit, population_size=8000)
    for subject, results, message in [
        (calls, {}, "Cannot report on DataFrame"),
        (known, {"result": cells}, "Expected the result of decide"),
        (known, {"result": evaluation.decisions}, "another fit"),
        (decided(calls), {"evaluation": evaluation}, "of other decisions"),
        (table_fit, {"evaluation": evaluation}, "no place for evaluation"),
        (cells, {"risk": rc.disclosure_risk(table_fit)}, "same population_size"),
    ]:
        with pytest.raises(rc.InputError, match=message):
            rc.report(subject, tmp_path / "report.html", **results)
    for path in tmp_path, tmp_path / "nowhere" / "report.html":
        with pytest.raises(rc.InputError, match="Cannot write"):
            rc.report(known, path)
    assert not list(tmp_path.iterdir())


def test_rounding_claims_no_certainty():
    assert [*map(share, [0, 1e-6, 0.0012, 0.05, 0.9996, 1, np.nan])] == [
        *("0%", "<0.01%", "0.12%", "5%", ">99.9%", "100%", "n/a")
    ]
    assert (chance(0.0), chance(1.0)) == ("<0.01%", ">99.9%")
    assert [*map(number, [99.97, 1234.5678, 0.012345, np.inf])] == ["100", "1,235", "0.0123", "∞"]


def test_a_report_is_the_same_from_the_cache_and_with_none(page, known, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    written = []
    for home in "caches", "caches", "a file":
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / home))
        _environment.cache_clear()
        written.append(page(known).path.read_bytes())
    _environment.cache_clear()
    assert len(set(written)) == 1 and list(tmp_path.glob("caches/rarecast/template-*"))
