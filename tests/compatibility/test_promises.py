"""What programs and files that users already have rely on."""

import json
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import rarecast as rc
from rarecast.cli import main
from rarecast.decisions.actions.partitioned import PartitionedDecisions
from rarecast.inference.formats import storage
from rarecast.inference.hmm.filtering.partitioned_belief import PartitionedBelief
from tests.compatibility import variety
from tests.compatibility.make_saved import score
from tests.compatibility.surface import PINNED, keeps, subject, surface, unpinned

HERE = Path(__file__).parent
SAVED = sorted(HERE.glob("v*/*.expected.csv"))
VARIETY = sorted(HERE.glob("v*/variety/*.nc"))

EVERY_SUMMARY = (
    "schema_version rarecast_version command outputs rows method random_seed diagnostics"
)


def fields(folder):
    return set(json.loads((folder / "summary.json").read_text("utf-8")))


def header(path):
    return " ".join(pd.read_csv(path))


def test_public_names_signatures_and_flags():
    now = {subject(line): line for line in surface()}
    pinned = PINNED.read_text("utf-8").splitlines()
    broken = [line for line in pinned if not keeps(line, now.get(subject(line), ""))]
    assert not broken, "Users' code relies on these lines as they stand."
    assert not unpinned(), "If these are to be kept for good, pin them: see surface.py."


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        ("f(a, *, c=2, b=1)", True),
        ("f(a, *, b=1, c)", False),
        ("f(a, *, b=2)", False),
        ("f(z, *, b=1)", False),
        ("f(a)", False),
        ("", False),
    ],
)
def test_a_signature_may_only_gain_optional_keywords(now, kept):
    assert keeps("f(a, *, b=1)", now) == kept


@pytest.mark.parametrize("expected", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_fit_gives_the_decisions_that_it_gave(expected, tmp_path):
    then = pd.read_csv(expected)
    now = pd.read_csv(score(expected.parent, expected.name.partition(".")[0], tmp_path))
    # A `reason` was a minimal unique of the sample, which was wrong: many people often share it.
    assert list(now) == list(then)
    now, then = (frame.drop(columns="reason", errors="ignore") for frame in (now, then))
    pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-6, atol=1e-9)
    assert then["action" if "action" in then else "is_rare"].nunique() == 2


@pytest.mark.parametrize("path", VARIETY, ids=lambda path: path.stem)
def test_every_kind_of_fit_scores_as_it_did(path):
    then = pd.read_csv(path.with_name("scores.csv")).query("fit == @path.stem")
    for quantity, now in variety.scores(path).items():
        expected = then.loc[then["quantity"] == quantity, "value"]
        np.testing.assert_allclose(now, expected, rtol=1e-6, atol=1e-9, err_msg=quantity)


@pytest.mark.parametrize("path", sorted(HERE.glob("v1/**/*.nc")), ids=lambda path: path.stem)
def test_a_file_of_format_1_is_read_whole(path, tmp_path):
    """Whatever the reader dropped would be missing when the file is saved again."""
    then = storage.read(path, "file")
    opened = rc.Checkpoint.load(path) if then.kind == "checkpoint" else rc.load(path)
    opened.save(tmp_path / "again.nc")
    now = storage.read(tmp_path / "again.nc", "file")
    assert (now.kind, now.version, now.description) == (then.kind, 1, then.description)
    xr.testing.assert_equal(now.arrays, then.arrays)


def test_the_outputs_of_monitoring(tmp_path):
    assert header(score(HERE / "v1", "hmm_levels", tmp_path)) == (
        "subscriber day minutes p_normal p_fraud expected_cost_pass expected_cost_flag action "
        "expected_gain usual_level agreement"
    )
    own = "entities states costs capacity actions interventions expected_gain evaluation"
    own += " time_step baseline missed_steps"
    assert fields(tmp_path) == set(f"{EVERY_SUMMARY} {own}".split())


def test_the_outputs_of_rare(tmp_path, monkeypatch):
    monkeypatch.setitem(vars(rc), "report", lambda _, path, **__: path.touch())
    words = ["rare", str(HERE / "v1/people.csv"), "--keys", "sex,race", "--model", "dirichlet"]
    assert main([*words, "--out", str(tmp_path)]) == 0
    assert header(tmp_path / "cells.csv") == (
        "sex race sample_count population_mean population_sd population_mode population_q05 "
        "population_median population_q95 skewness p_rare p_low_rate p_unique match_risk surprise "
        "is_rare"
    )
    assert header(tmp_path / "records.csv") == (
        "sex race age p_rare p_unique match_risk surprise is_rare reason"
    )
    own = (
        "keys population_size threshold fdr rare_rows model cells rare_cells records "
        "sample_uniques k_anonymity population_uniques expected_matches"
    )
    assert fields(tmp_path) == set(f"{EVERY_SUMMARY} {own}".split())


def test_members_that_only_some_results_have():
    assert sum(rc.load(HERE / "v1/stack.nc").weights.values()) == pytest.approx(1)
    for kind in (PartitionedBelief, PartitionedDecisions):
        assert list(signature(kind.to_parquet).parameters) == ["self", "path", "checkpoint"]
        assert callable(kind.to_frame)
    assert PartitionedBelief.checkpoint and PartitionedDecisions.counts
