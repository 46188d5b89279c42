"""The stored model: its form, its own cells, and the matrix that later calls read."""

import copy

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, ROOT, contents, fit, logged, model_of, refused
from hypothesis import given
from hypothesis import strategies as st

import scx
from scx._anndata.stored_form import pack

both = pytest.mark.parametrize("method", METHODS)


def entries(mapping, path=()):
    for name, entry in mapping.items():
        yield (*path, name)
        if isinstance(entry, dict) and name not in ("source", "weights"):
            yield from entries(entry, (*path, name))


@both
def test_a_model_comes_back_from_a_file_as_it_was(fitted, method, tmp_path):
    fitted.write_h5ad(tmp_path / "cells.h5ad")
    opened = ad.read_h5ad(tmp_path / "cells.h5ad")
    assert contents(pack(model_of(opened, method))) == contents(pack(model_of(fitted, method)))


@both
@pytest.mark.parametrize("released", [False, True])
def test_a_missing_entry_is_named_with_the_remedy(fitted, method, released):
    adata = ad.read_h5ad(ROOT / "tests" / "stored" / f"{method}_1.h5ad") if released else fitted
    whole = adata.uns[method]["model"]
    unused = {
        "format_version",
        "versions",
        *(("names", "confidence", "objective") if released else ()),
    }
    paths = [path for path in entries(whole) if not unused & set(path)]
    assert len(paths) > 20
    for *parents, name in paths:
        adata.uns[method]["model"] = holder = copy.deepcopy(whole)
        for parent in parents:
            holder = holder[parent]
        del holder[name]
        with pytest.raises(KeyError, match=f"lacks its entry .?'{name}.*Run scx.tl.* again"):
            scx.get.explain(adata, "cell0", key=method)


@both
def test_opening_an_older_format_leaves_it_as_it_is(method):
    adata = ad.read_h5ad(ROOT / "tests" / "stored" / f"{method}_1.h5ad")
    before = contents(adata)
    assert len(scx.get.clusters(adata, method)) == len(scx.get.markers(adata, method, n_genes=1))
    for plot in (scx.pl.tree, scx.pl.evidence) if method == "sccfib" else (scx.pl.history,):
        assert plot(adata, show=False)
    assert contents(adata) == before


@both
@given(seed=st.integers(0, 100))
def test_names_and_order_of_cells_do_not_change_an_explanation(clustered, method, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(clustered.n_obs)
    renamed = clustered[order].copy()
    # Even another fitted cell's name must not mislead.
    renamed.obs_names = "a_" + renamed.obs_names if seed % 2 else clustered.obs_names
    pd.testing.assert_frame_equal(
        scx.get.explain(renamed, renamed.obs_names[0], key=method),
        scx.get.explain(clustered, clustered.obs_names[order[0]], key=method),
        atol=1e-4,
    )


def joined(*parts):
    return ad.concat(parts, uns_merge="first", pairwise=True, index_unique="-")


@both
def test_a_model_leaves_out_the_cells_of_another_fit(simulated, method, messages):
    first, second = (fit(method, simulated[half::2].copy(), copy=True) for half in (0, 1))
    adata = joined(first, second)
    pd.testing.assert_frame_equal(
        scx.get.explain(adata, "cell0-0", key=method), scx.get.explain(first, "cell0", key=method)
    )
    assert "180 cells come from another fit" in messages[0]
    with refused(adata, "has no label"):
        scx.get.explain(adata, "cell1-1", key=method)
    theirs = adata[180:].copy()
    with refused(theirs, "not the cells of.*again"):
        scx.tl.stability(theirs, key=method)


@pytest.mark.parametrize("released", [False, True])
def test_recut_labels_only_the_models_own_cells(fitted, released):
    first = ad.read_h5ad(ROOT / "tests" / "stored" / "sccfib_1.h5ad") if released else fitted
    second = ad.AnnData(first.X[:100], var=first.var[[]])
    scx.tl.sccfib(second)
    adata = joined(first, second)
    # Entries that only the second model has are no part of the first.
    adata.uns["sccfib"] = first.uns["sccfib"]
    for each in (first, adata):
        scx.tl.recut(each, 5)
    assert adata.obs["sccfib_5"][: first.n_obs].tolist() == first.obs["sccfib_5"].tolist()
    assert adata.obs["sccfib_5"][first.n_obs :].isna().all()


def test_each_column_is_read_from_the_layer_of_its_own_fit(cells):
    order = np.random.default_rng(0).permutation(cells.n_obs)
    cells.layers["shuffled"] = cells.X[order][:, ::-1]
    scx.tl.sccfib(cells, layer="shuffled", key_added="a")
    scx.tl.sccfib(cells)
    for key, layer in (("sccfib", None), ("a", "shuffled")):
        cells.obs["named"] = cells.obs[key].cat.rename_categories(lambda name: f"type {name}")
        alone = ad.AnnData(cells.layers[layer] if layer else cells.X, cells.obs, cells.var)
        expected = scx.get.markers(alone, "named")
        for _ in range(2):
            cells.uns = dict(reversed(cells.uns.items()))
            pd.testing.assert_frame_equal(scx.get.markers(cells, key, groupby="named"), expected)
            pd.testing.assert_frame_equal(scx.get.markers(cells, "named"), expected)


@pytest.mark.parametrize("place", ["counts", "umis", "raw", "logged only", "spliced", "nowhere"])
@pytest.mark.parametrize("target_sum", [None, 1e4])
def test_total_is_the_depth_in_counts_or_missing(fitted, place, target_sum):
    expected = scx.get.clusters(fitted)["total"]
    adata = logged(fitted, target_sum)
    if place == "raw":
        adata.raw = fitted
    elif place == "logged only":
        adata.X = fitted.X.log1p()
    elif place == "spliced":
        adata.layers[place] = (fitted.X / 2).floor()
    elif place != "nowhere":
        adata.layers[place] = fitted.X
    found = scx.get.clusters(adata)["total"]
    assert expected.nunique() == 4
    assert found.isna().all() if place in ("spliced", "nowhere") else np.allclose(found, expected)


def test_match_on_finds_the_genes_that_only_raw_still_has(simulated):
    reference, query = logged(simulated[::2].copy()), simulated[1::2].copy()
    reference.var["feature_name"] = "S" + reference.var_names
    reference.raw = reference.copy()
    scx.tl.sccfib(reference)
    expected = scx.tl.predict(query, reference, copy=True).obs
    query.var_names = "S" + query.var_names
    for n_kept in (20, 450):
        cut = reference[:, :n_kept].copy()
        found = scx.tl.predict(query, cut, match_on="feature_name", copy=True).obs
        pd.testing.assert_frame_equal(found, expected)
