"""On Dask, the Python interface gives what it gives in one process."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.hmm.samplers.density import posterior_of
from rarecast.inference.hmm.samplers.modes import find_modes
from rarecast.inference.samplers.chains import cores
from rarecast.models.hmm.data import partitioned
from tests.scale import samples
from tests.scale.samples import CALLS, COSTS, KEYS, assert_same

FIT = samples.uncertain_fit()
MODEL = {"states": ["normal", "fraud"], "emission": "exponential", "entity_level": False}


def both(frame, partitions=3, **columns):
    """The same sequences in memory, and in partitions."""
    frames = frame, dd.from_pandas(frame, partitions)
    return [rc.Sequences.from_frame(one, **CALLS | columns) for one in frames]


def test_a_table_has_the_same_cells_and_its_records_the_same_scores():
    frame = samples.people().assign(n=np.arange(3000) % 3, w=np.linspace(1, 2, 3000))
    frame.loc[2900:, "race"] = None
    frame.loc[:1100, "n"] = 0  # a whole partition stands for no record
    options = {"count": "n", "weight": "w", "bins": {"age": [25, 40, 60]}}
    whole = rc.Table.from_frame(frame, KEYS, **options)
    parts = rc.Table.from_frame(dd.from_pandas(frame, 3), KEYS, **options)
    assert parts.levels == whole.levels
    assert_same(parts.to_frame(), whole.to_frame())
    np.testing.assert_allclose(parts.weights, whole.weights, rtol=1e-12)

    expected, found = (
        rc.rare_cells(rc.fit(rc.Dirichlet(table), random_seed=1, progressbar=False)).records()
        for table in (whole, parts)
    )
    assert 0 < expected["is_rare"].sum() < len(frame)
    assert_same(found.compute().reset_index(drop=True), expected.astype({"reason": "str"}))


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"time": None},
        {"entity": None, "every": "1D", "aggregate": "mean"},
        {"every": "1W", "aggregate": "sum"},
        {"known_state": "verdict", "known_at": "came"},
    ],
    ids=["days", "row order", "one series", "weeks", "late verdicts"],
)
def test_beliefs_are_the_same(columns):
    frame = samples.calls()
    frame["verdict"] = frame["state"].where(frame.index % 9 == 0)
    frame["came"] = frame["day"] + pd.Timedelta(days=2)
    whole, parts = both(frame, **columns)
    assert_same(FIT.filter(parts).to_frame(), FIT.filter(whole).to_frame())


def test_a_capacity_holds_across_partitions(tmp_path):
    whole, parts = both(samples.calls(), 3)
    expected = rc.decide(FIT.filter(whole), COSTS, capacity=3)
    found = rc.decide(FIT.filter(parts), COSTS, capacity=3)
    found.to_parquet(tmp_path / "out")
    written = pd.read_parquet(tmp_path / "out")

    assert len(list((tmp_path / "out").iterdir())) == 3
    assert written.query("action == 'flag'").groupby("day").size().max() == 3
    assert expected.counts["flag"] < rc.decide(FIT.filter(whole), COSTS).counts["flag"] / 2
    assert written["agreement"].between(0, 1, "neither").any()
    assert_same(written, expected.to_frame(), by=["subscriber", "day"])
    assert found.counts == expected.counts


def test_equal_gains_go_by_the_entity_wherever_it_lies():
    frame = pd.DataFrame({"subscriber": np.arange(40)[::-1], "day": 1, "minutes": 90.0})
    decided = rc.decide(FIT.filter(both(frame)[1]), COSTS, capacity=12).to_frame()
    assert sorted(decided.query("action == 'flag'")["subscriber"]) == list(range(12))


@pytest.mark.parametrize("absent", [pytest.param("missing", marks=pytest.mark.slow), "zero"])
def test_a_checkpoint_is_resumed_in_any_number_of_partitions(absent, tmp_path):
    fit = rc.HMMFit.from_parameters(
        states=2, emission="poisson", mean=[2, 9], transition=[[0.9, 0.1], [0.3, 0.7]],
        initial=[0.9, 0.1],
    )  # fmt: skip
    frame = samples.calls(12, 9)
    frame = frame.assign(minutes=frame["minutes"].round(), subscriber=frame["subscriber"].str[1:])
    frame = frame.astype({"subscriber": int})
    day = frame["day"].dt.day
    # Most partitions have no row on the middle days, and subscriber 3 is new on them.
    days = [
        frame[(day <= 3) & (frame["subscriber"] != 3)],
        frame[day.between(4, 6) & frame["subscriber"].isin([3, 4])],
        frame[day > 6],
    ]
    resume = folder = None
    for number, (rows, partitions) in enumerate(zip(days, (5, 3, 2), strict=True)):
        whole, parts = both(rows.reset_index(drop=True), partitions, absent=absent)
        expected, found = fit.filter(whole, resume=resume), fit.filter(parts, resume=folder)
        resume, folder = expected.checkpoint, tmp_path / f"checkpoint{number}"
        found.to_parquet(tmp_path / "rows", checkpoint=folder)
        written = pd.read_parquet(tmp_path / "rows")
        assert_same(written, expected.to_frame(), by=["subscriber", "day"])
    assert_same(found.to_frame(), expected.to_frame())

    last = rc.Sequences.from_frame(
        days[2].assign(day=days[2]["day"] + pd.Timedelta(days=3)), **CALLS
    )
    for checkpoint in (folder, found.checkpoint):
        assert_same(
            fit.filter(last, resume=checkpoint).to_frame(),
            fit.filter(last, resume=resume).to_frame(),
        )


def test_the_density_and_its_gradient_sum_over_all_the_rows_not_the_sample(monkeypatch):
    monkeypatch.setattr(partitioned, "SAMPLE_ROWS", 100)
    whole, parts = (rc.HMM(one, **MODEL) for one in both(samples.calls()))
    assert len(parts.sequences) < len(whole.sequences) / 2
    parts.spec = whole.spec  # the same priors
    expected, found = posterior_of(whole), posterior_of(parts)
    points = expected.prior.centre + np.random.default_rng(0).normal(size=(7, 1)) / 2

    np.testing.assert_allclose(found.log_density(points), expected.log_density(points), rtol=1e-12)
    for ours, theirs in zip(found.gradients(points), expected.gradients(points), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)

    ours, theirs = (
        find_modes(model, posterior, np.random.default_rng(0))[0]
        for model, posterior in ((parts, found), (whole, expected))
    )
    assert ours.log_density == pytest.approx(theirs.log_density, abs=0.01)
    np.testing.assert_allclose(np.diag(ours.covariance), np.diag(theirs.covariance), rtol=0.05)


def test_partitions_stay_on_the_workers_and_a_batch_is_one_task_for_each(client):
    from distributed import get_task_stream

    posterior = posterior_of(rc.HMM(both(samples.calls(), 6)[1], **MODEL))
    points = posterior.prior.centre + np.zeros((200, 1))
    posterior.log_density(points[:1])
    with get_task_stream(client) as stream:
        posterior.log_density(points)
    names = [str(task["key"]).partition("-")[0] for task in stream.data]
    assert names.count("of_part") == 6
    assert "pack" not in names
    assert client.submit(cores).result() == 1


def test_bad_input_is_named_as_the_user_has_it():
    frame = samples.calls()
    frame.loc[1000, "minutes"] = -1
    place = f"row {1001 - len(frame) // 3} of partition 1"
    with pytest.raises(rc.InputError, match=f"'minutes', {place}:"):
        FIT.filter(both(frame)[1]).to_frame()
    with pytest.raises(rc.InputError, match=f"'minutes', {place}:"):
        rc.HMM(both(frame)[1], **MODEL)
    with pytest.raises(rc.InputError, match=f"'minutes', {place}:"):
        rc.Table.from_frame(dd.from_pandas(frame, 3), "state", weight="minutes")
    with pytest.raises(rc.InputError, match="Did you mean 'minutes'"):
        rc.Sequences.from_frame(dd.from_pandas(frame, 3), value="minute")


@pytest.mark.slow
def test_a_sample_never_passes_for_the_data():
    parts = both(samples.calls())[1]
    model = rc.HMM(parts, **MODEL)
    with pytest.raises(rc.InputError, match="in memory"):
        _ = model.pymc_model
    with pytest.raises(rc.InputError, match="'metropolis'"):
        rc.fit(model, method="nuts")
    with pytest.raises(rc.InputError, match="Only `filter`"):
        FIT.smooth(parts)


@pytest.mark.slow
def test_a_worker_killed_while_deciding_changes_nothing(processes, tmp_path):
    mark = tmp_path / "killed"

    def fatal_once(rows):
        if "s7" in set(rows["subscriber"]) and not mark.exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return rows["minutes"]

    workers = set(processes.run(os.getpid).values())
    whole, parts = both(samples.calls(), 6)
    costs = COSTS | {"pass": {"fraud": fatal_once}}
    rc.decide(FIT.filter(parts), costs, capacity=3).to_parquet(tmp_path / "out")

    assert int(mark.read_text()) in workers
    expected = rc.decide(FIT.filter(whole), COSTS, capacity=3).to_frame()
    assert_same(pd.read_parquet(tmp_path / "out"), expected, by=["subscriber", "day"])
