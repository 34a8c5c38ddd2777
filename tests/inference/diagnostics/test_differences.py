import numpy as np
import pytest

from rarecast.inference.diagnostics.differences import differences
from rarecast.inference.samplers.chains import as_tree
from tests.inference.diagnostics.test_convergence import chains


def between(ours, theirs):
    draws = {"ours": ours, "theirs": theirs}
    trees = {name: as_tree({"x": x}, dims={}, coords={}) for name, x in draws.items()}
    return differences({name: tree["posterior"].to_dataset() for name, tree in trees.items()})


@pytest.mark.parametrize("shape", [lambda x: x, lambda x: 1e-30 * np.exp(x), lambda x: x.round()])
def test_z_is_standard_normal_where_the_samplers_agree(shape):
    table = between(shape(chains(150, seed=1)), shape(chains(150, rho=0.8, seed=2)))
    assert not table["differs"].any()
    for _, z in table.groupby("statistic")["z"]:
        assert abs(z.mean()) < 4 / np.sqrt(150)
        assert abs(z.std() - 1) < 4 / np.sqrt(2 * 150)


def test_a_shift_is_measured_in_standard_errors():
    table = between(chains(seed=1), chains(rho=0.6, seed=2) + 0.5).set_index("statistic")
    assert table.loc["mean", "z"] == pytest.approx(0.5 / np.sqrt(1 / 4000 + 1 / 1000), abs=4)
    assert (table["z"] > 0).all()
    assert table["differs"].all()


def test_a_wrong_spread_shows_in_the_tails_alone():
    table = between(chains(seed=1), 0.8 * chains(seed=2))
    assert table["statistic"][table["differs"]].tolist() == ["q05", "q95"]


def test_constants_are_compared_by_value():
    ones = np.ones((2, 50))
    assert between(ones, ones).empty
    assert between(ones, 2 * ones)["differs"].any()
