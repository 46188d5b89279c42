"""Read a column of labels."""

from __future__ import annotations

import pandas as pd
from anndata import AnnData

from .arguments import require


def read_labels(adata: AnnData, column: str, argument: str = "groupby") -> pd.Categorical:
    """Any column of labels, as strings, without unused categories."""
    require(argument, column, adata.obs.columns, "adata.obs")
    values = adata.obs[column]
    if values.dtype.kind == "f" and (values.dropna() % 1 != 0).any():
        raise ValueError(f"{argument}={column!r} holds measurements. Name a column of labels.")
    labels = pd.Categorical(values).remove_unused_categories()
    return labels.rename_categories([str(name) for name in labels.categories])
