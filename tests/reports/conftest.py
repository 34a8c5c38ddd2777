"""Small results to report on, and a reader of the pages."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import rarecast as rc
from rarecast.inference.samplers.chains import as_tree

COSTS = {"pass": {"fraud": "minutes"}, "flag": {"normal": "5 + 0.01 * minutes"}}
PARAMETERS = {
    "mean": [3.0, 40.0],
    "transition": [[0.99, 0.01], [0.3, 0.7]],
    "initial": [0.97, 0.03],
}
AWKWARD = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror=alert(1)>',
    "$5 to $\\frac{",
    "{{ 7 * 7 }} & co",
    "_東京\x07",
    "W" * 3000,
]


@dataclass
class Page:
    path: Path

    def __post_init__(self):
        self.soup = BeautifulSoup(self.path.read_text(encoding="utf-8"), "html.parser")

    def text(self, selector="body"):
        return " ".join(self.soup.select_one(selector).get_text().split())

    def table(self, selector, number=0):
        rows = self.soup.select(f"{selector} table")[number].select("tbody tr")
        return pd.DataFrame(
            {cell["data-title"]: " ".join(cell.get_text().split()) for cell in row.select("td")}
            for row in rows
        )

    def tile(self, name):
        tiles = {tile.dt.text: tile.dd for tile in self.soup.select(".tiles > div")}
        return " ".join(tiles[name].get_text().split())


@pytest.fixture(scope="session")
def page(tmp_path_factory):
    """Write a report and read it."""

    def page(subject, **results):
        return Page(rc.report(subject, tmp_path_factory.mktemp("page") / "r.html", **results))

    return page


@pytest.fixture(scope="session")
def costs():
    return COSTS


@pytest.fixture(scope="session")
def awkward():
    return AWKWARD


@pytest.fixture(scope="session")
def known():
    return rc.HMMFit.from_parameters(
        states=["normal", "fraud"], emission="exponential", **PARAMETERS
    )


@pytest.fixture(scope="session")
def calls(known):
    """Sixty subscribers over sixty days, drawn from `known`."""
    grid = pd.MultiIndex.from_product(
        [[f"s{i:02}" for i in range(60)], pd.date_range("2024-01-01", periods=60)],
        names=["subscriber", "day"],
    )
    frame = grid.to_frame(index=False).assign(minutes=1.0)
    return known.simulate(_sequences(frame), random_seed=1)


def _sequences(frame):
    return rc.Sequences.from_frame(frame, entity="subscriber", time="day", value="minutes")


@pytest.fixture(scope="session")
def decided(known):
    def decided(frame, costs=COSTS, fit=known, **options):
        return rc.decide(fit.filter(_sequences(frame)), costs, **options)

    return decided


@pytest.fixture(scope="session")
def sampled(known):
    """A fit whose draws scatter about `known`, its last chain `apart` from the rest."""

    def sampled(apart=0.0):
        rng = np.random.default_rng(2)
        draws = {
            name: np.tile(value, (4, 400, *[1] * np.ndim(value)))
            for name, value in PARAMETERS.items()
        }
        draws["mean"] = draws["mean"] * rng.lognormal(0, 0.02, (4, 400, 2))
        draws["mean"][-1] += apart
        idata = as_tree(draws, dims=known.spec.dims, coords=known.spec.coords)
        return rc.HMMFit(idata=idata, method="metropolis", random_seed=7, spec=known.spec)

    return sampled


@pytest.fixture(scope="session")
def evaluation(calls, decided, sampled):
    return rc.evaluate(decided(calls, fit=sampled()), truth="state")


@pytest.fixture(scope="session")
def tracked():
    """Decisions of a tracking model on purchases at any time, of which one is a hundredfold."""
    rng = np.random.default_rng(3)
    seconds = pd.to_timedelta(np.sort(rng.integers(20 * 86_400, size=400)), "s")
    frame = pd.DataFrame({"card": rng.choice([*"abcd"], 400), "at": pd.Timestamp("2024") + seconds})
    frame["amount"] = rng.lognormal(3, 0.3, 400) * np.where(frame.index == 300, 100, 1)
    rows = rc.Sequences.from_frame(frame, entity="card", time="at", value="amount", every="row")
    model = rc.TrackingHMM(rows, direction="up")
    return rc.decide(rc.fit(model, draws=50, random_seed=1, progressbar=False).filter(rows))


@pytest.fixture(scope="session")
def people():
    return rc.datasets.adult().sample(400, random_state=1).reset_index(drop=True)


@pytest.fixture(scope="session")
def table_fit(people):
    table = rc.Table.from_frame(people, ["sex", "race", "education", "age"], bins={"age": [30, 50]})
    return rc.fit(rc.Dirichlet(table), draws=50, random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def comparison():
    """A right sampler, and one whose prior count is off by three, against exact draws."""
    table = rc.Table.from_frame(pd.DataFrame({"key": list("aaaaaabbbc")}), "key")

    def with_prior(count):
        def sampler(model, draws, chains, rng):
            return {"p": rng.dirichlet(table.counts + count, (chains, draws))}

        return sampler

    samplers = {"exact": "exact", "right": with_prior(1), "<b>$off$": with_prior(4)}
    model = rc.Dirichlet(table, prior=1)
    return rc.compare_samplers(model, samplers, draws=300, random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def awkward_pages(page):
    """Reports of both jobs in which every name is markup, mathematics or worse."""
    rng = np.random.default_rng(0)
    entity, time, value, event, action, long = AWKWARD
    frame = pd.DataFrame(
        {entity: np.repeat(AWKWARD, 20), time: [*range(20)] * 6, value: rng.exponential(15, 120)}
    )
    fit = rc.HMMFit.from_parameters(states=[long, event], emission="exponential", **PARAMETERS)
    belief = fit.filter(rc.Sequences.from_frame(frame, entity=entity, time=time, value=value))
    decisions = rc.decide(belief, {"pass": {event: 9}, action: {long: 1}, entity: {long: 2}})
    rows = pd.DataFrame({name: rng.choice(AWKWARD, 40) for name in (entity, value, long)})
    table = rc.Table.from_frame(rows, list(rows))
    cells = rc.rare_cells(rc.fit(rc.Dirichlet(table), random_seed=1), population_size=100)
    evaluation = rc.evaluate(decisions, frame[value] > 20)
    return {"monitoring": page(evaluation), "tables": page(cells)}


@pytest.fixture(scope="session")
def full_pages(page, evaluation, table_fit, comparison, tracked):
    return {
        "monitoring": page(evaluation),
        "tables": page(rc.rare_cells(table_fit, population_size=8000)),
        "samplers": page(comparison),
        "tracking": page(tracked),
    }
