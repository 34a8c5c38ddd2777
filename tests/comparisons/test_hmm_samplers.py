"""A user's own Gibbs sampler for a small Poisson HMM: right, and with each of three faults."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import rarecast as rc

COUNTS = np.array(
    [
        [0, 1, 0, 0, 6, 0, 1, 0, 0, 2],
        [1, 0, 0, 1, 0, 0, 4, 7, 0, 0],
        [0, 0, 2, 0, 1, 0, 0, 0, 3, 1],
    ]
)
MOVES = np.array([[8.0, 1.0], [2.0, 2.0]])
SHAPE, RATE = 2.0, 1.0
FAULTS = ["prior count", "transposed", "no Jacobian"]


@pytest.fixture(scope="module")
def model():
    who, day = np.indices(COUNTS.shape).reshape(2, -1)
    frame = pd.DataFrame({"who": who, "day": day, "n": COUNTS.ravel()})
    sequences = rc.Sequences.from_frame(frame, entity="who", time="day", value="n")
    priors = {"mean": pm.Gamma.dist(SHAPE, RATE), "transition": pm.Dirichlet.dist(MOVES)}
    return rc.HMM(sequences, states=["calm", "busy"], emission="poisson", priors=priors)


def draw_paths(initial, transition, mean, rng):
    """(chain, entity, day, state), one-hot, by forward filtering and backward sampling."""
    filtered = mean[:, None, None] ** COUNTS[..., None] * np.exp(-mean[:, None, None])
    filtered[:, :, 0] *= initial[:, None]
    for day in range(1, COUNTS.shape[1]):
        filtered[:, :, day] *= filtered[:, :, day - 1] @ transition
    path, onward = np.empty_like(filtered), 1
    for day in reversed(range(COUNTS.shape[1])):
        odds = filtered[:, :, day] * onward
        path[:, :, day] = np.eye(2)[(odds / rng.exponential(size=odds.shape)).argmax(axis=-1)]
        onward = path[:, :, day] @ transition.mT
    return path


def gibbs(model, rng, fault=None, chains=40, tune=50, draws=300):
    def dirichlet(counts):
        gammas = rng.gamma(counts)
        return gammas / gammas.sum(axis=-1, keepdims=True)

    initial, transition = np.full((chains, 2), 0.5), np.full((chains, 2, 2), 0.5)
    mean, kept = np.tile([0.5, 4.0], (chains, 1)), []
    for _ in range(tune + draws):
        path = draw_paths(
            initial, transition.mT if fault == "transposed" else transition, mean, rng
        )
        moves = np.einsum("cedi,cedj->cij", path[:, :, :-1], path[:, :, 1:])
        initial = dirichlet(1 + path[:, :, 0].sum(axis=1))
        transition = dirichlet(MOVES + moves + (fault == "prior count"))
        # A random walk on the log means, whose Jacobian is the mean itself.
        power = SHAPE - 1 + np.einsum("ceds,ed->cs", path, COUNTS) + (fault != "no Jacobian")
        for _ in range(3):
            step = rng.normal(0, 0.35, mean.shape)
            new = mean * np.exp(step)
            log_ratio = (power * step - (RATE + path.sum(axis=(1, 2))) * (new - mean)).sum(axis=1)
            accept = (np.log(rng.random(chains)) < log_ratio) & (new[:, 0] < new[:, 1])
            mean = np.where(accept[:, None], new, mean)
        kept.append({"initial": initial, "transition": transition, "mean": mean})
    return {name: np.stack([draw[name] for draw in kept[tune:]], axis=1) for name in kept[0]}


def compare(model, reference):
    def own(fault):
        return lambda model, rng: gibbs(model, rng, fault)

    samplers = {reference: reference, "right": own(None)} | {f: own(f) for f in FAULTS}
    costs = {"pass": {"busy": 3}, "flag": {"calm": 1}}
    return rc.compare_samplers(model, samplers, costs=costs, random_seed=1, progressbar=False)


@pytest.mark.parametrize("reference", ["metropolis", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_right_sampler_agrees_and_each_fault_is_caught(model, reference):
    result = compare(model, reference)
    table = result.to_frame()
    assert table["verdict"].tolist() == ["reference", "agrees", "differs", "differs", "differs"]
    assert table.loc["right", "decisions_changed"] == 0
    assert "of transition[" in result.problems[0]
    assert "of mean[" in result.problems[2]


def test_a_sampler_of_some_variables_is_compared_but_decides_nothing(model):
    def means_only(model, rng):
        return {"mean": gibbs(model, rng, draws=150)["mean"]}

    samplers = {"all": lambda model, rng: gibbs(model, rng, draws=150), "some": means_only}
    result = rc.compare_samplers(model, samplers, random_seed=1, progressbar=False)
    assert set(result.differences["parameter"]) == {"mean[calm]", "mean[busy]"}
    assert result.ok
    assert np.isnan(result.to_frame().loc["some", "decisions_changed"])
