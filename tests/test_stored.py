"""Results that released versions stored still open, and still give the same answers."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ROOT, ari

import scx

RELEASED_FORMATS = [1, 2]
RANKINGS = {"sccfib": scx.tl.gene_information, "igclaps": scx.tl.integrated_gradients}
each_method = pytest.mark.parametrize("method", METHODS)
each_format = pytest.mark.parametrize("version", RELEASED_FORMATS)
since_format_2 = pytest.mark.parametrize("version", RELEASED_FORMATS[1:])


def stored(method, version):
    return ad.read_h5ad(ROOT / "tests" / "stored" / f"{method}_{version}.h5ad")


def assert_close(now, then):
    pd.testing.assert_series_equal(now.sort_index(), then.sort_index(), rtol=0.01, atol=1e-4)


@each_method
@each_format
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
@each_format
def test_one_cell(method, version):
    adata = stored(method, version)
    tables = scx.get.explain(adata, "cell0", key=method), adata.uns["explanation"]
    now, then = (np.sort(table["contribution"]) for table in tables)
    np.testing.assert_allclose(now, then, rtol=0.01, atol=1e-4)


@each_method
@pytest.mark.parametrize("with_matrix", [True, False])
@each_format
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


@each_format
def test_the_merge_tree(version):
    adata = stored("sccfib", version)
    scx.tl.recut(adata, 5)
    assert ari(adata.obs["sccfib_5"], adata.obs["finer"]) == 1


@each_method
@each_format
def test_refitting_with_the_stored_parameters(method, version):
    adata = stored(method, version)
    scx.tl.stability(adata, key=method, n_rounds=1)
    assert adata.obs[f"{method}_stability"].mean() > 0.9


@each_method
@since_format_2
def test_splits_and_their_evidence(method, version):
    adata = stored(method, version)
    now, then = scx.get.splits(adata, method), adata.uns["splits"]
    assert now[["level", "kind"]].to_numpy().tolist() == then[["level", "kind"]].to_numpy().tolist()
    np.testing.assert_allclose(now["evidence"], then["evidence"])
    scx.tl.recut(adata, 5, key=method)
    assert ari(adata.obs[f"{method}_5"], adata.obs["finer"]) == 1


@since_format_2
def test_a_trained_reference_without_its_cells(version):
    adata = stored("sccfib", version)
    uns = {"cell_type_reference": adata.uns["cell_type_reference"]}
    query = ad.AnnData(adata.X, obs=adata.obs[[]], var=adata.var[[]])
    scx.tl.predict(query, ad.AnnData(var=adata.var, uns=uns), groupby="cell_type")
    assert query.obs["cell_type_best"].tolist() == adata.obs["cell_type"].tolist()
