"""The time step. The oracle is the position of each time in the calendar that generated it."""

import json

import numpy as np
import pandas as pd
import pytest

import rarecast as rc
from rarecast.inference.formats import sequences_v1, sequences_v2
from rarecast.models.hmm.data.clock import Clock, rows_before

HOURS = pd.date_range("2024-11-02 20:00", periods=12, freq="h", tz="America/New_York")
MONTHS = pd.date_range("2022-01-01", periods=36, freq="MS")
QUARTERS = pd.period_range("2021Q1", periods=12, freq="Q")
JITTER = pd.to_timedelta(np.random.default_rng(0).integers(-3, 4, 60), "s")
READINGS = pd.date_range("2024-01-01", periods=60, freq="h") + JITTER


def midnights(zone, freq="D"):
    return pd.date_range("2024-01-01", periods=120, freq=freq, tz=zone).tz_convert("UTC")


WRITTEN = {
    "last business days": (pd.date_range("2021-01-01", periods=36, freq="BME"), "1 month"),
    "the 30th": ([m.replace(day=min(30, m.days_in_month)) for m in MONTHS], "1 month"),
    "the 30th, rolled over": (MONTHS + pd.Timedelta(days=29), "1 month"),
    "year and week": ([y * 100 + w for y in (2022, 2023) for w in range(1, 53)], "1 week"),
    "53 ISO weeks": ([*range(202040, 202054), *range(202101, 202120)], "1 week"),
    "53 CDC weeks": ([*range(201440, 201454), *range(201501, 201520)], "1 week"),
    "weeks with a dash": ([f"{y}-{w:02}" for y in (2022, 2023) for w in range(1, 53)], "1 week"),
    "weeks with a letter": ([f"{y}w{w}" for y in (2022, 2023) for w in range(1, 53)], "1 week"),
    "year and month": (MONTHS.strftime("%Y%m").astype(int), "1 month"),
    "year and day": (pd.date_range("2023-12-20", periods=30).strftime("%Y%j").astype(int), "1 day"),
    "year and quarter": (QUARTERS.strftime("%Y%q").astype(int), "3 months"),
    "unix seconds": (1_700_000_000 + 3600 * np.arange(30), "3600 units"),
    "unix seconds, jittered": (READINGS.as_unit("s").astype(int), "3600 units"),
    "unix milliseconds, jittered": (READINGS.as_unit("ms").astype(int), "3600000 units"),
    "every fifth year": (np.arange(1951, 2025, 5), "5 units"),
    "decimal months": (np.round(2020 + np.arange(40) / 12, 3), "0.0833333 units"),
    "decimal months, coarse": (np.round(2020 + np.arange(40) / 12, 2), "0.0833333 units"),
    "decimal weeks": (np.round(2020 + np.arange(160) / 52, 3), "0.0192308 units"),
    "jittered hours": (READINGS, "1 hour"),
    "Berlin in UTC": (midnights("Europe/Berlin"), "1 day"),
    "London in UTC": (midnights("Europe/London"), "1 day"),
    "London in UTC, naive": (midnights("Europe/London").tz_localize(None), "1 day"),
    "London's months in UTC": (midnights("Europe/London", "MS"), "1 month"),
    "fiscal years": (["2009-10", "2010-11", "2011-12"], "1 year"),
    "fiscal years in full": (["1998/1999", "1999/2000", "2000/2001"], "1 year"),
    "two fiscal years": (["2023-24", "2024-25"], "1 year"),
    "FY": (["FY99", "FY00", "FY01"], "1 year"),
    "months with a point": (MONTHS.strftime("%Y.%m")[8:], "1 month"),
    "months as decimals": ([2024.09, 2024.10, 2024.11], "1 month"),
    "hours as digits": (
        pd.date_range("2024-01-31 20:00", periods=9, freq="h").strftime("%Y%m%d%H").astype(int),
        "1 hour",
    ),
    "minutes as digits": (
        pd.date_range("2024-01-31 23:00", periods=9, freq="15min")
        .strftime("%Y%m%d%H%M")
        .astype(int),
        "15 minutes",
    ),
    "Jan-24": (MONTHS.strftime("%b-%y"), "1 month"),
    "2024M01": (MONTHS.strftime("%YM%m"), "1 month"),
    "2024Q1": (QUARTERS.astype(str), "3 months"),
    "Q1 2024": (QUARTERS.strftime("Q%q %Y"), "3 months"),
    "1Q24": (QUARTERS.strftime("%qQ%y"), "3 months"),
    "2024-H1": (["2023-H1", "2023-H2", "2024-H1"], "6 months"),
    "31JAN2024": (["30JAN2024", "31JAN2024", "01FEB2024"], "1 day"),
    "SAS times": (["31JAN24:22:00:00", "31JAN24:23:00:00", "01FEB24:00:00:00"], "1 hour"),
    "offsets": (HOURS.map(pd.Timestamp.isoformat), "1 hour"),
    "midnights with offsets": (
        midnights("America/New_York").tz_convert("America/New_York").astype(str),
        "1 day",
    ),
}


def steps_of(times, every=None):
    frame = pd.DataFrame({"at": times})
    clock = Clock.of(frame["at"], np.zeros(len(frame), int), every)
    return clock, clock.steps(clock.read(frame, "at"))


@pytest.mark.parametrize("name", WRITTEN)
def test_each_time_has_the_next_step_in_a_frame_and_in_a_file(name, tmp_path):
    times, words = WRITTEN[name]
    pd.DataFrame({"at": times, "n": 1}).to_csv(tmp_path / "data.csv", index=False)
    for written in times, rc.read(tmp_path / "data.csv", times="at")["at"]:
        clock, steps = steps_of(written)
        assert str(clock) == words
        assert (np.diff(steps) == 1).all()


@pytest.mark.parametrize("name", WRITTEN)
def test_a_saved_clock_places_a_single_row_as_it_did_among_the_rest(name):
    times = list(WRITTEN[name][0])
    clock, steps = steps_of(times)
    saving = sequences_v1 if sequences_v1.holds(clock) else sequences_v2
    saved = saving.read_clock(json.loads(json.dumps(saving.write_clock(clock))))
    assert saved == clock
    for row in {0, 1, 9 % len(times), len(times) - 1}:
        alone = saved.read(pd.DataFrame({"at": times[row : row + 1]}), "at")
        assert saved.steps(alone)[0] == saved.step_of(alone.tolist()[0]) == steps[row]


FREQUENCIES = (
    "10s 1min 15min h 2h 6h 12h D 2D W W-WED 2W 4W SMS SME MS ME BMS BME WOM-2TUE QS QE BQE YS BYE"
)
ZONES = [
    None,
    "UTC",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "Asia/Kolkata",
    "Australia/Sydney",
]


@pytest.mark.parametrize("frequency", FREQUENCIES.split())
@pytest.mark.parametrize("cases", [3, pytest.param(8, marks=pytest.mark.slow)])
def test_any_frequency_with_gaps_jitter_and_zones_holds_for_later_rows(frequency, cases):
    rng = np.random.default_rng(list(frequency.encode()))
    for _ in range(cases):
        zone = ZONES[rng.integers(len(ZONES))]
        start = pd.Timestamp("1975-01-01") + pd.Timedelta(days=int(rng.integers(3650)))
        grid = pd.date_range(start, periods=60, freq=frequency, tz=zone, unit="us")
        seconds = np.diff(grid).min() / pd.Timedelta(1, "s")
        jitter = rng.choice([0, 0.001, 0.05]) * min(seconds, 86_400)
        entity, place = np.nonzero(rng.random((rng.integers(1, 4), 60)) > rng.choice([0, 0.3]))
        times = grid[place] + pd.to_timedelta(rng.uniform(-jitter, jitter, len(place)), "s")
        times = pd.Series(times.tz_convert("UTC") if zone and rng.random() < 0.5 else times)
        early = np.flatnonzero(place < 45)
        rng.shuffle(early)
        clock = Clock.of(times.iloc[early], entity[early], None)
        assert np.ptp(clock.steps(times) - place) == 0, (clock, times.dtype, zone, start, jitter)


@pytest.mark.parametrize(
    ("times", "every"),
    [
        (READINGS, "1h"),
        (
            pd.to_datetime(["2024-01-01 09:00:02", "2024-01-01 09:59:58", "2024-01-01 11:00:01"]),
            "1h",
        ),
        (midnights("Europe/London"), "1D"),
        (range(202401, 202411), "1W"),
        (range(202401, 202411), 1),
    ],
)
def test_a_named_step_suits_the_readings(times, every):
    assert (np.diff(steps_of(times, every)[1]) == 1).all()


def test_a_longer_named_step_takes_an_early_reading_with_those_it_belongs_to():
    assert np.unique(steps_of(READINGS, "1D")[1], return_counts=True)[1].tolist() == [24, 24, 12]


def test_events_at_any_time_fall_in_their_own_calendar_step():
    rng = np.random.default_rng(0)
    nights = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(30, size=200), "D")
    times = nights + pd.to_timedelta(rng.integers(-7200, 7200, 200), "s")
    clock, steps = steps_of(times, "1D")
    assert clock.starts(steps, pd.Series(times)).tolist() == times.normalize().tolist()
    assert str(steps_of(times)[0]) == "1 second"


def test_times_with_offsets_keep_their_own_days(tmp_path):
    hours = pd.date_range("2024-11-02", "2024-11-04 23:00", freq="h", tz="America/New_York")
    pd.DataFrame({"at": hours}).to_csv(tmp_path / "data.csv", index=False)
    for frame in rc.read(tmp_path / "data.csv"), pd.read_csv(tmp_path / "data.csv"):
        days = rc.Sequences.from_frame(frame, time="at", every="1D").frame
        assert days["count"].tolist() == [24, 25, 24]


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        ([0, 2, 4, 6, 8, 10, 12], [0, 2, 4, 6, 8, 10, 12]),
        ([0, 10, 20], [0, 10, 20]),
        ([199990, 200001, 200002], [0, 11, 12]),
        ([2020.25, 2020.5, 2021.0], [0, 1, 3]),
        (["2024-01-01", "2024-01-03", "2024-01-17"], [0, 2, 16]),
        (pd.bdate_range("2024-01-04", periods=4), [0, 1, 4, 5]),
    ],
)
def test_gaps_are_not_taken_for_a_longer_step(times, steps):
    clock, found = steps_of(times)
    assert (found - found[0]).tolist() == steps and sequences_v1.holds(clock)


def test_a_released_clock_of_numbers_keeps_reading_numbers():
    clock = sequences_v1.read_clock({"kind": "number", "size": 1, "origin": 0})
    weeks = pd.DataFrame({"at": [202351, 202352, 202401]})
    assert clock.steps(clock.read(weeks, "at")).tolist() == [202351, 202352, 202401]


@pytest.mark.parametrize("times", [["Jan-24", "Jan-25", "Jan-26", "Jan-27"], ["01/02/2024"]])
def test_a_time_that_may_mean_two_things_is_refused(times):
    with pytest.raises(rc.InputError, match="is not a time"):
        steps_of(times)


def test_a_clock_saved_in_format_2_keeps_its_meaning():
    saved = {"kind": "time", "size": 604_800_000_000, "origin": 345_600_000_000}
    saved |= {"slack": 3_600_000_000, "utc": False, "date_order": "year-week"}
    clock = sequences_v2.read_clock(saved)
    assert sequences_v2.write_clock(clock) == saved
    early = pd.Series(pd.to_datetime(["2023-12-31 22:59", "2023-12-31 23:01"]))
    assert clock.steps(early).tolist() == [2816, 2817]
    assert clock.steps(clock.read(pd.DataFrame({"at": [202402]}), "at")).tolist() == [2818]


def test_rows_as_steps():
    times, entity = pd.Series([5.0, 1.0, 5.0, 2.5, 9.0]), np.array([0, 0, 0, 1, 1])
    assert Clock.of(times, entity, "row").steps(times, entity).tolist() == [1, 0, 2, 0, 1]
    assert rows_before(times, entity, pd.Series([5, 1.5, 6, 0, 9])).tolist() == [1, 1, 3, 0, 1]
