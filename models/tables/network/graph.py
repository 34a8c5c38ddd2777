"""`Network` declared in PyMC, given its structure."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable as Tensor

from rarecast.models.arrays import Floats
from rarecast.models.errors import InputError
from rarecast.models.tables.clumps.graph import observe
from rarecast.models.tables.data.cells import every_cell
from rarecast.models.tables.model import cell_labels
from rarecast.models.tables.network.tree import SMALLEST_CONCENTRATION, layers_of
from rarecast.models.tables.variates import draw_log_dirichlet

if TYPE_CHECKING:
    from rarecast.models.tables.network.model import Network

MAX_DECLARED_CELLS = 1_000_000


def declare(model: "Network") -> pm.Model:
    """The graph, over every cell. `log_p_2_1` is the third node's table given its first parent."""
    table = model.table
    if math.prod(table.shape) > MAX_DECLARED_CELLS:
        raise InputError(
            f"A network's PyMC model lists all {math.prod(table.shape):,} cells, and the limit is "
            f"{MAX_DECLARED_CELLS:,}. Fit with method='gibbs', which takes any table."
        )
    codes = every_cell(table.shape)
    counts = table.counts_at(codes)

    with pm.Model(coords={"cell": cell_labels(table, codes)}) as declared:
        if model.nodes:
            declared.add_coord("layer", model.layer_names())
            prior = pm.Data("prior", model.log_concentration)
            log_a = pm.Normal("log_concentration", prior[0], prior[1], dims="layer")
        total = pm.Exponential("total", scale=model.expected_size)

        log_share, index = pt.zeros(len(codes)), 0
        for number, node in enumerate(model.nodes):
            p, branch = node.target.even_split, node.target.branch[codes[:, node.target.key]]
            for layer in layers_of(node, number, codes):
                rows = np.zeros((len(layer.above), node.target.even_split.shape[1]))
                np.add.at(rows, (layer.context, branch), counts)
                declared.add_coords(dict(zip(layer.dims, map(range, rows.shape), strict=True)))
                concentration = pt.exp(log_a[index]) * p[layer.above] + SMALLEST_CONCENTRATION
                log_p = _log_dirichlet(layer.name, concentration, rows, layer.dims)
                p, index = pt.exp(log_p), index + 1
            log_share += log_p[layer.context, branch]

        observe(total * pt.exp(log_share), counts, clumped=model.clumps)
    return declared


def _log_dirichlet(name: str, concentration: Tensor, rows: Floats, dims: tuple[str, str]) -> Tensor:
    """The log of a Dirichlet, since the probability of an empty branch often underflows.

    The density is with respect to the logits of stick breaking.
    """

    def logp(log_p: Tensor, a: Tensor) -> Tensor:
        return pt.sum(a * log_p - pt.gammaln(a), axis=-1) + pt.gammaln(a.sum(-1))

    def support_point(_rv: Tensor, _size: tuple[int, ...] | None, a: Tensor) -> Tensor:
        return pt.log((a + rows) / (a + rows).sum(-1, keepdims=True))

    def random(a: Floats, rng: np.random.Generator, size: tuple[int, ...] | None) -> Floats:
        shapes = a if size is None else np.broadcast_to(a, (*size, a.shape[-1]))
        return draw_log_dirichlet(shapes, rng)

    return pm.CustomDist(
        name,
        concentration,
        logp=logp,
        random=random,
        support_point=support_point,
        signature="(k)->(k)",
        class_name="LogDirichlet",
        default_transform=_StandardSticks(rows),
        dims=dims,
    )


class _StandardSticks(Transform):  # type: ignore[misc]
    """Stick-breaking logits, less about their mean and over their sd given the layer above.

    This leaves the model as it is, and spares NUTS the funnels between the layers.
    """

    name = "sticks"
    ndim_supp = 1

    def __init__(self, rows: Floats) -> None:
        self._rows = rows
        # Entry (j, i) is 1 where branch j comes after stick i.
        self._after = np.tri(rows.shape[1], rows.shape[1] - 1, -1)

    def _mean_and_sd(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        shape = inputs[-1] + self._rows
        own, rest = shape[..., :-1], pt.dot(shape, self._after)
        mean = pt.log((own + 0.5) / (rest + 0.5)) - 1 / own + 1 / rest
        return mean, pt.sqrt(own**-2 + rest**-2 + 1 / (own + 0.5) + 1 / (rest + 0.5))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        mean, sd = self._mean_and_sd(inputs)
        rest = pt.logsumexp(pt.switch(self._after, value[..., None], -np.inf), axis=-2)
        return (value[..., :-1] - rest - mean) / sd

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        mean, sd = self._mean_and_sd(inputs)
        logit = mean + sd * value
        taken = pt.dot(-pt.softplus(-logit), np.eye(*self._after.T.shape))
        return taken + pt.dot(-pt.softplus(logit), self._after.T)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self._mean_and_sd(inputs)[1]).sum(-1)
