"""Specific markers, comparisons of two groups, and naming."""

import numpy as np

import scx
from scx._anndata.labelled import read_labelled


def test_genes_that_the_fit_masked_are_not_markers_unless_asked_for():
    adata = scx.datasets.simulate(600, n_types=3)
    first = [genes[0] for genes in read_labelled(adata, "cell_type", None).markers(1)]
    assert adata.var["marker_of"].iloc[first].tolist() == ["type 0", "type 1", "type 2"]
    scx.tl.sccfib(adata, mask_var=~np.isin(np.arange(adata.n_vars), first))
    adata.obs["named"] = adata.obs["sccfib"].cat.rename_categories(lambda name: f"my {name}")
    for column in ("sccfib", "named"):
        assert not np.isin(read_labelled(adata, column, None).markers(5), first).any()
    asked = read_labelled(adata, "named", None, mask_var=np.ones(adata.n_vars, bool))
    assert np.isin(first, asked.markers(5)).all()
