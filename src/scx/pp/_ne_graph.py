from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.batches import write_batches
from .._anndata.entry import public
from .._anndata.inputs import FitOptions, read_embedding, read_fit_data
from .._anndata.writing import write_graph
from .._batches.correction import correct_batches
from .._embedding.cells import embed_cells, for_cosines, link_points
from .._embedding.recipe import PAPER_GRAPH, EmbeddingRecipe
from .._expression.values import Values
from .._graph.weights import Graph
from .._threads import thread_budget

# Enhancement weighs a cell by its similarity to all others, which a constant component swamps.
# Its sparse series also needs more dimensions than full emphasis leaves.
_RECIPES = {
    "scx": EmbeddingRecipe(n_components=40, emphasis=0.2, lift=0, most_probes=96),
    "paper": PAPER_GRAPH,
}


@public
def ne_graph(
    adata: AnnData,
    *,
    n_neighbors: int = 15,
    enhance: bool = True,
    flavor: Literal["scx", "paper"] = "scx",
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    mask_obs: Mask = None,
    use_rep: str | None = None,
    batch_key: str | Sequence[str] | None = None,
    key_added: str = "ne",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Build a neighbour graph of the cells, denoised by Network Enhancement.

    Each cell is linked to its most similar cells, passing over links that diffusion on the graph
    does not support. With `use_rep`, no expression is read.

    Parameters
    ----------
    n_neighbors
        Links that each cell chooses.
    enhance
        `False` gives the plain graph.
    flavor
        `"scx"` works on components, in linear time. `"paper"` correlates all genes and diffuses
        densely, for up to 15,000 cells.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `obsp["ne_connectivities"]`,
    `obsp["ne_distances"]`, `obsm["X_ne"]` (the components) and `uns["ne"]`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300)
    >>> scx.pp.ne_graph(adata)
    >>> adata.obsp["ne_distances"].nnz
    4500
    """
    started = logging.info("computing the enhanced graph")
    arguments.check_target(adata, key_added, copy=copy)
    arguments.one_of("flavor", flavor, _RECIPES)
    request = FitOptions(layer, use_raw, values, mask_var, mask_obs, use_rep, batch_key=batch_key)
    recipe, source = replace(_RECIPES[flavor], enhance=enhance), None
    with thread_budget(n_jobs):
        if use_rep is None:
            source, inputs = read_fit_data(adata, request)
            rows = inputs.expression.rows
            arguments.neighbor_count(n_neighbors, len(rows))
            cells = embed_cells(inputs, recipe, n_neighbors)
            components, graph, verdicts = cells.components, cells.graph, cells.batch_verdicts
        else:
            rows, embedding, batches = read_embedding(adata, request)
            arguments.neighbor_count(n_neighbors, len(rows))
            components, verdicts = correct_batches(for_cosines(embedding), batches)
            neighbors = link_points(components, recipe, n_neighbors)
            graph = Graph.of(neighbors, weighted=recipe.weighted)

    adata = adata.copy() if copy else adata
    params = {"enhance": bool(enhance), "flavor": flavor, **request.record()}
    write_graph(adata, key_added, graph, components, rows, params)
    adata.uns[key_added]["source"] = None if source is None else source.record()
    write_batches(adata, key_added, request.batch_columns, rows, verdicts)
    logging.info("    finished", time=started, deep=f"added the graph {key_added!r}")
    return adata if copy else None
