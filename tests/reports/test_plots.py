"""The figures show the numbers that they claim to."""

from io import BytesIO

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num, num2date
from scipy import stats

import rarecast as rc
from rarecast import plots

pytestmark = pytest.mark.filterwarnings("error")


def line(panel, label):
    return next(line for line in panel.lines if line.get_label() == label).get_xydata().T


def test_flags_count_each_date_and_map_each_entity(evaluation):
    rows = evaluation.decisions.to_frame()
    bars, heat, _ = plots.flags(evaluation).axes
    heights, edges, _ = bars.patches[0].get_data()
    by_date = (rows["action"] == "flag").groupby(rows["day"]).sum()
    np.testing.assert_array_equal(heights, by_date)
    assert num2date(edges[:2].mean()).isoformat() == "2024-01-01T00:00:00+00:00"
    names = [label.get_text() for label in heat.get_yticklabels()]
    grid = rows.pivot(index="subscriber", columns="day", values="p_fraud").loc[names]
    np.testing.assert_allclose(heat.collections[0].get_array(), grid)


def test_a_long_series_loses_no_flag_and_no_spike(decided):
    frame = pd.DataFrame({"subscriber": "a", "day": range(20_001), "minutes": 1.0})
    frame.loc[[7, 12_345, 20_000], "minutes"] = 300
    decisions = decided(frame)
    assert plots.flags(decisions).axes[0].patches[0].get_data().values.sum() == 3
    (panel,) = plots.timelines(decisions).axes
    days, minutes = panel.lines[0].get_xydata().T
    assert len(days) < 2000
    assert list(days[minutes == 300]) == list(line(panel, "flagged")[0]) == [7, 12_345, 20_000]


def test_timelines_of_named_entities(calls, decided):
    decisions = decided(calls.sample(frac=1, random_state=0))
    panels = plots.timelines(decisions, ["s07", "s03"]).axes
    for panel, name in zip(panels, ["s07", "s03"], strict=True):
        own = calls[calls["subscriber"] == name]
        np.testing.assert_array_equal(panel.lines[0].get_ydata(), own["minutes"])
    with pytest.raises(rc.InputError, match="Did you mean 's07'"):
        plots.timelines(decisions, ["S07"])


def test_a_tracked_entity_has_its_band_and_flags_at_their_own_times(tracked):
    rows = tracked.to_frame()
    own = rows[rows["card"] == rows["card"][300]]
    panel = plots.timelines(tracked, 1).axes[0]
    days, expected = line(panel, "expected")
    np.testing.assert_allclose(expected[5:], own["expected"][5:])
    np.testing.assert_allclose(days, date2num(own["at"]), rtol=1e-12)
    assert rows["amount"][300] in line(panel, "flagged")[1]
    edge = panel.collections[0].get_paths()[-1].vertices[:, 1]
    assert np.isin(own[["expected_low", "expected_high"]][-20:], edge).all()
    assert (
        plots.flags(tracked).axes[0].patches[0].get_data().values.sum() == tracked.intervened.sum()
    )


def test_the_boundary_is_the_break_even_of_the_cheapest_action(calls, decided):
    costs = {"pass": {"fraud": "minutes"}, "block": {"normal": 50}}
    costs["review"] = {"normal": 4, "fraud": "4 + minutes / 2"}
    (panel,) = plots.boundary(decided(calls, costs)).axes

    def break_even(minutes):
        return np.minimum(50 / (50 + minutes), 4 / (minutes / 2))

    minutes, probability = line(panel, "break-even")
    np.testing.assert_allclose(probability, break_even(minutes), rtol=5e-3)
    for action in costs:
        minutes, probability = line(panel, action)
        assert len(minutes)
        inside = probability < 0.9999
        assert np.all((probability > break_even(minutes))[inside] == (action != "pass"))


def test_figures_of_an_evaluation(evaluation, calls):
    flagged, fraud = evaluation.decisions.intervened, (calls["state"] == "fraud").to_numpy()
    point = line(plots.roc(evaluation).axes[0], "the decisions").ravel()
    np.testing.assert_allclose(point, [flagged[~fraud].mean(), flagged[fraud].mean()])
    assert plots.savings(evaluation).axes[0].patches[0].get_width() == evaluation.savings

    probability = evaluation.decisions.to_frame()["p_fraud"]
    seen = fraud[(probability >= 0.01) & (probability < 0.05)]
    bar = plots.calibration(evaluation).axes[0].collections[0].get_segments()
    jeffreys = stats.beta(seen.sum() + 0.5, (~seen).sum() + 0.5).interval(0.95)
    assert any(np.allclose(segment[:, 1], jeffreys) for segment in bar)


@pytest.mark.parametrize("plot", [plots.savings, plots.roc, plots.calibration])
@pytest.mark.parametrize("truth", ["normal", "fraud"])
def test_a_truth_of_one_class_still_draws(calls, decided, plot, truth):
    image = BytesIO()
    plot(rc.evaluate(decided(calls[:60]), [truth] * 60)).savefig(image, format="svg")
    assert b"nan" not in image.getvalue()


def test_figures_of_a_table(table_fit):
    cells = rc.rare_cells(table_fit, population_size=8000)
    assert plots.cells(cells).axes[0].patches[0].get_data().values.sum() == 400
    risk, counts = rc.disclosure_risk(table_fit, population_size=8000), table_fit.table.counts
    (panel,) = plots.risk(risk).axes
    widths = [bar.get_width() for bar in panel.patches]
    assert widths[:4] == [counts[counts < k].sum() for k in (10, 5, 3, 2)]
    assert (widths[-1], *panel.lines[-1].get_xdata()) == risk.population_uniques
    widths = [bar.get_width() for bar in plots.keys(risk).axes[0].patches]
    assert widths == list(risk.by_key()["share_of_risk"])
    observed = line(plots.predictive(table_fit).axes[0], "observed")[1]
    assert list(observed[:3]) == list(np.bincount(counts)[1:4])


def test_overlaid_densities_are_those_of_the_closed_form(comparison):
    first = f"p[{comparison.draws['exact']['posterior']['p'][0, 0, 0].coords['cell'].item()}],"
    panels = plots.samplers(comparison).axes
    (panel,) = (panel for panel in panels if panel.get_title("left").startswith(first))
    for name, prior in ("right", 1), (r"<b>\$off\$", 4):
        grid, density = line(panel, name)
        exact = stats.beta(6 + prior, 4 + 2 * prior).pdf(grid)
        assert np.trapezoid(abs(density - exact), grid) < 0.12
    dashes = [line.get_linestyle() for line in panel.lines]
    assert len(set(dashes)) == 3


def test_posterior_leaves_out_what_does_not_vary(sampled, known):
    titles = [panel.get_title("left") for panel in plots.posterior(sampled()).axes]
    assert titles == ["mean[normal]", "mean[fraud]"]
    with pytest.raises(rc.InputError, match="Did you mean 'mean'"):
        plots.posterior(sampled(), "means")
    with pytest.raises(rc.InputError, match="No parameter"):
        plots.posterior(known)


@pytest.mark.parametrize("name", plots.__all__)
def test_the_wrong_subject_is_named(name):
    with pytest.raises(rc.InputError, match=r"Expected the result of .*, not DataFrame"):
        getattr(plots, name)(pd.DataFrame())


def test_a_figure_shows_in_a_notebook_and_leaves_the_style_alone(evaluation):
    from IPython.core.formatters import DisplayFormatter

    before = mpl.rcParams["font.size"]
    shown, _ = DisplayFormatter().format(plots.roc(evaluation, width=5))
    assert "image/png" in shown
    assert mpl.rcParams["font.size"] == before
