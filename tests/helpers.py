import inspect
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import scx
from scx._anndata.stored import StoredFit

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
SCANPY_HAS_USE = "use" in inspect.signature(sc.tl.umap).parameters
METHODS = ("sccfib", "igclaps")


def real(name):
    if not (DATA / f"{name}.h5ad").exists():
        pytest.skip("the labelled datasets are absent")
    return ad.read_h5ad(DATA / f"{name}.h5ad")


def fit(method, adata, *args, **options):
    """A short training is enough on simulated cells."""
    if method == "igclaps":
        options.setdefault("epochs", 3)
    return getattr(scx.tl, method)(adata, *args, **options)


def on_graph(key):
    """The keywords that point scanpy to a stored graph, which changed in 1.13."""
    return {"use": f"obsp.{key}_connectivities"} if SCANPY_HAS_USE else {"neighbors_key": key}


def on_embedding(key):
    return {"use": f"obsm.{key}"} if SCANPY_HAS_USE else {"use_rep": key}


def model_of(adata, key="sccfib"):
    return StoredFit.find(adata, key).model


def ari(first, second):
    return adjusted_rand_score(*(pd.factorize(np.asarray(x, object))[0] for x in (first, second)))


def logged(adata, target_sum=None, base=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


def scaled(adata, zero_center=True):
    adata = logged(adata)
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, zero_center=zero_center)
    return adata


def with_matrix(adata, matrix):
    return ad.AnnData(matrix, obs=adata.obs.copy(), var=adata.var.copy())


def top(adata, key, group, count):
    return list(adata.uns[key]["names"][group][:count])


def cluster_of(adata, key, kind):
    return adata.obs[key][adata.obs["cell_type"] == kind].mode()[0]


def contents(value):
    """Everything in an AnnData, in a form that ``==`` compares."""
    if isinstance(value, ad.AnnData):
        slots = ("X", "obs", "var", "obsm", "obsp", "layers", "uns")
        raw = None if value.raw is None else value.raw.X
        return {slot: contents(getattr(value, slot)) for slot in slots} | {"raw": contents(raw)}
    if sparse.issparse(value):
        return [contents(array) for array in (value.data, value.indices, value.indptr)]
    if isinstance(value, pd.DataFrame):
        return value.to_csv()
    if hasattr(value, "items"):
        return {key: contents(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray):
        return repr(value.tolist())
    return value.item() if isinstance(value, np.generic) else value


@contextmanager
def refused(adata, match, kind=(ValueError, KeyError)):
    before = contents(adata)
    with pytest.raises(kind, match=match):
        yield
    assert contents(adata) == before


def run_python(code, *args, **options):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
