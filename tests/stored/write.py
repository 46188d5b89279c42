"""Write a small result of each method in the current format, unless one is there already."""

from pathlib import Path

import scx
from scx._anndata.stored_form import FORMAT_VERSION


def write(method, path):
    adata = scx.datasets.simulate(120, 100, 3, n_markers=10, n_batches=2)
    getattr(scx.tl, method)(adata, batch_key="batch")
    # What this version made of the model, for later ones to match.
    rank = scx.tl.gene_information if method == "sccfib" else scx.tl.integrated_gradients
    rank(adata, key_added="ranking")
    scx.tl.recut(adata, 5, key=method, key_added="finer")
    scx.tl.train_reference(adata, "cell_type")
    adata.uns["splits"] = scx.get.splits(adata, method)
    scx.tl.predict(adata, adata, key=method, key_added="predicted")
    adata.uns["explanation"] = scx.get.explain(adata, "cell0", key=method)
    adata.write_h5ad(path, compression="gzip")


if __name__ == "__main__":
    for name in ("sccfib", "igclaps"):
        target = Path(__file__).parent / f"{name}_{FORMAT_VERSION}.h5ad"
        if not target.exists():
            write(name, target)
