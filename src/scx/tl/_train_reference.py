from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.entry import public
from .._anndata.features import find_genes
from .._anndata.labels import read_labels
from .._anndata.references import checksum, read_reference_cells, reference_key, train
from .._anndata.stored import models_in
from .._anndata.stored_form import TrainedReference, stamped_entries
from .._anndata.writing import spread
from .._expression.values import Values
from .._threads import thread_budget


@public
def train_reference(
    adata: AnnData,
    groupby: str,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Store what :func:`~scx.tl.predict` needs for a column of labels, so that `X` can be dropped.

    That is each type's mean expression, and up to 1,500 cells as examples. `predict` gives the same
    labels without this call, but then reads the reference's matrix each time.

    Parameters
    ----------
    groupby
        Any column of labels. Cells with no label are not learned from.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `uns["<groupby>_reference"]`, whose entries
    are private. Unless `adata` has been clustered with :func:`~scx.tl.sccfib`, it also sets
    `obsm["X_<groupby>"]`, the labelled cells in the embedding that `predict` maps new cells into.

    Examples
    --------
    >>> from anndata import AnnData
    >>> cells = scx.datasets.simulate(900, n_types=3)
    >>> reference, query = cells[:600].copy(), cells[600:].copy()
    >>> scx.tl.train_reference(reference, "cell_type")
    >>> small = AnnData(obs=reference.obs, var=reference.var, uns=reference.uns)
    >>> scx.tl.predict(query, small, groupby="cell_type", key_added="predicted")
    >>> query.obs["predicted"].nunique()
    3
    """
    started = logging.info("training the reference")
    arguments.check_target(adata, copy=copy)
    labels = read_labels(adata, groupby)
    with thread_budget(n_jobs):
        source = read_reference_cells(
            adata, labels, groupby, layer=layer, use_raw=use_raw, values=values, mask_var=mask_var
        )
        names, reference = train(source, labels, source.candidates)
        embedding = None
        if not {"sccfib", groupby} & set(models_in(adata)):
            known = find_genes(source.var.index, pd.Index(reference.genes.names))
            embedding = reference.embed(
                source.expression.of_genes(known), np.ones(len(known), bool)
            )

    adata = adata.copy() if copy else adata
    trained = TrainedReference(reference, np.array(names, object), checksum(labels))
    adata.uns[reference_key(groupby)] = stamped_entries(trained)
    if embedding is not None:
        adata.obsm[f"X_{groupby}"] = spread(embedding, source.expression.rows, adata.n_obs, 0)
    logging.info("    finished", time=started, deep=f"added uns[{reference_key(groupby)!r}]")
    return adata if copy else None
