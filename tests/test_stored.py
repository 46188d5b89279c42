"""Results that released versions stored still open, and still give the same answers."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ROOT, ari

import scx

RELEASED_FORMATS = [1]
RANKINGS = {"sccfib": scx.tl.gene_information, "igclaps": scx.tl.integrated_gradients}
each_method = pytest.mark.parametrize("method", METHODS)
pytestmark = pytest.mark.parametrize("version", RELEASED_FORMATS)


def stored(method, version):
    return ad.read_h5ad(ROOT / "tests" / "stored" / f"{method}_{version}.h5ad")


def assert_close(now, then):
    pd.testing.assert_series_equal(now.sort_index(), then.sort_index(), rtol=0.01, atol=1e-4)


@each_method
def test_rankings(method, version):
    adata = stored(method, version)
    RANKINGS[method](adata, key_added="now")
    for group in adata.obs[method].cat.categories:
        assert_close(
            *(
                pd.Series(adata.uns[key]["scores"][group], adata.uns[key]["names"][group])
                for key in ("now", "ranking")
            )
        )


@each_method
def test_one_cell(method, version):
    adata = stored(method, version)
    tables = scx.get.explain(adata, "cell0", key=method), adata.uns["explanation"]
    now, then = (np.sort(table["contribution"]) for table in tables)
    np.testing.assert_allclose(now, then, rtol=0.01, atol=1e-4)


@each_method
@pytest.mark.parametrize("with_matrix", [True, False])
def test_new_cells(method, version, with_matrix):
    reference = stored(method, version)
    query = ad.AnnData(reference.X, obs=reference.obs[[]], var=reference.var[[]])
    if not with_matrix:
        reference = ad.AnnData(obs=reference.obs, var=reference.var, uns=reference.uns)
    scx.tl.predict(query, reference, key=method)
    # Which cells are rejected may change between releases.
    then = reference.obs["predicted"].dropna()
    assert query.obs[f"{method}_best"][then.index].tolist() == then.tolist()
    assert query.obs[method].notna().mean() > 0.9
    assert query.obs[method].nunique() == 3
    table = scx.get.explain(query, query.obs[method].dropna().index[0], reference=reference)
    assert table["contribution"].sum() > 0
    assert pd.notna(reference.var["marker_of"][table["part"][0]])


def test_the_merge_tree(version):
    adata = stored("sccfib", version)
    scx.tl.recut(adata, 5)
    assert ari(adata.obs["sccfib_5"], adata.obs["finer"]) == 1


@each_method
def test_refitting_with_the_stored_parameters(method, version):
    adata = stored(method, version)
    scx.tl.stability(adata, key=method, n_rounds=1)
    assert adata.obs[f"{method}_stability"].mean() > 0.9
