"""Numbers on fewer nodes, for fits whose curves are not reported."""

from dataclasses import replace

import numpy as np

from msvi_core.methods.ranking.encoding import EncodedVariables

MAX_COARSE_NODES = 7


def coarsen_numbers(variables: EncodedVariables) -> EncodedVariables:
    """Return `variables` with each number on at most `MAX_COARSE_NODES` of its nodes.

    The cost of the information falls with the square of the node count.
    """
    specs, imputed = list(variables.specs), list(variables.imputed)
    position, coarse_nodes = variables.position.copy(), np.arange(MAX_COARSE_NODES)
    for index, spec in enumerate(variables.specs):
        if spec.kind != "number" or len(spec.nodes) <= MAX_COARSE_NODES:
            continue
        kept = np.rint(np.linspace(0, len(spec.nodes) - 1, MAX_COARSE_NODES)).astype(int)
        specs[index] = replace(spec, nodes=spec.nodes[kept])
        position[index] = np.interp(position[index], kept, coarse_nodes)
        if imputed and (cells := imputed[index]) is not None:
            node_position = np.interp(np.arange(len(spec.nodes)), kept, coarse_nodes)
            weights = (1 - abs(node_position - coarse_nodes[:, None])).clip(min=0)
            imputed[index] = replace(
                cells,
                node_scores=cells.node_scores[kept],
                node_fraction=weights @ cells.node_fraction,
            )
    return EncodedVariables(specs, position, variables.weight, imputed)
