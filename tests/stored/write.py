"""Write a small result of each method, once for each format version. Never rewrite an old one."""

from pathlib import Path

import scx

for method in ("sccfib", "igclaps"):
    adata = scx.datasets.simulate(120, 100, 3, n_markers=10, n_batches=2)
    getattr(scx.tl, method)(adata, batch_key="batch")
    # What this version made of the model, for later ones to match.
    if method == "sccfib":
        scx.tl.gene_information(adata, key_added="ranking")
        scx.tl.recut(adata, 5, key_added="finer")
    else:
        scx.tl.integrated_gradients(adata, key_added="ranking")
    scx.tl.predict(adata, adata, key=method, key_added="predicted")
    adata.uns["explanation"] = scx.get.explain(adata, "cell0", key=method)
    version = adata.uns[method]["model"]["format_version"]
    adata.write_h5ad(Path(__file__).parent / f"{method}_{version}.h5ad", compression="gzip")
