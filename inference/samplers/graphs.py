"""Small PyTensor graphs, run uncompiled since they are called too seldom to repay compiling."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from rarecast.models.hmm.maths import Tensor

_REWRITES = ["merge", "canonicalize", "reuse_forward_pass", "local_check_parameter_to_ninf_switch"]


def uncompiled(inputs: Sequence[Tensor], outputs: Tensor | list[Tensor]) -> Callable[..., Tensor]:
    """A function that runs the graph through NumPy, and that threads may share."""
    import pytensor
    from pytensor.compile.builders import OpFromGraph
    from pytensor.compile.mode import Mode
    from pytensor.compile.rewriting import inline_ofg_node
    from pytensor.graph.replace import clone_replace
    from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
    from pytensor.graph.rewriting.db import RewriteDatabaseQuery
    from pytensor.graph.rewriting.utils import rewrite_graph

    # Inner graphs are written out, since they would be compiled and would share their storage.
    inline = node_rewriter([OpFromGraph])(lambda _, node: inline_ofg_node(node))
    everywhere = dfs_rewriter(inline, ignore_newtrees=False)
    flat = rewrite_graph(clone_replace(outputs), include=(), custom_rewrite=everywhere)
    mode = Mode(linker="py", optimizer=RewriteDatabaseQuery(_REWRITES))
    function = pytensor.function(inputs, flat, mode=mode, on_unused_input="ignore")
    storage = threading.Lock()

    def call(*arguments: Tensor) -> Tensor:
        with storage, np.errstate(all="ignore"):  # a wild point gives NaN, which callers reject
            return function(*arguments)

    return call
