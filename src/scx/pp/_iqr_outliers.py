from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.source import choose_matrix
from .._anndata.writing import spread
from .._expression.genes import gene_moments
from .._expression.values import Values
from .._threads import thread_budget


@public
def iqr_outliers(
    adata: AnnData,
    *,
    axis: Literal["var", "obs"] = "var",
    factor: float = 1.5,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    key_added: str = "iqr_outlier",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Flag genes or cells that lie far outside the quartiles. Nothing is removed.

    A gene is judged by its mean log-normalised expression, among the detected genes. A cell is
    judged by its total and by the genes that it detects; an empty cell is always flagged.

    Parameters
    ----------
    axis
        `"var"` for genes, `"obs"` for cells.
    factor
        How many interquartile ranges beyond a quartile count as outlying.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `var["iqr_outlier"]` or `obs["iqr_outlier"]`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300)
    >>> scx.pp.iqr_outliers(adata, axis="obs", factor=3)
    >>> adata.obs["iqr_outlier"].dtype
    dtype('bool')
    """
    arguments.check_target(adata, key_added, copy=copy)
    arguments.one_of("axis", axis, ("var", "obs"))
    arguments.number("factor", factor, "[0, inf)")
    with thread_budget(n_jobs):
        source = choose_matrix(adata, layer=layer, use_raw=use_raw, values=values)
        expression = source.expression
        if axis == "obs":
            outlying = _outlying(expression.detected, factor)
            # Totals that were made equal differ only by rounding.
            totals = np.round(expression.totals / expression.typical_total, 4)
            flags = spread(outlying | _outlying(totals, factor), expression.rows, adata.n_obs, True)
        else:
            means = gene_moments(expression).mean
            flags = np.zeros(len(source.slot.var(adata)), bool)
            flags[expression.columns[means > 0]] = _outlying(means[means > 0], factor)
            names: pd.Index = source.slot.var(adata).index
            if not names.equals(adata.var_names):
                flags = adata.var_names.isin(names[flags])
    adata = adata.copy() if copy else adata
    getattr(adata, axis)[key_added] = flags
    return adata if copy else None


def _outlying(measure: np.ndarray, factor: float) -> np.ndarray:
    low, high = np.quantile(measure, [0.25, 0.75])
    reach = factor * (high - low)
    return (measure < low - reach) | (measure > high + reach)
