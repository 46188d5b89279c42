"""Cluster cells with both methods, print each cluster's top genes, and save a figure."""

import argparse

import anndata
import scanpy as sc
from matplotlib import pyplot as plt

import scx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "path", nargs="?", help="an .h5ad file; by default, 700 blood cells that scanpy ships"
)
path = parser.parse_args().path
adata = anndata.read_h5ad(path) if path else sc.datasets.pbmc68k_reduced()

scx.pp.ne_graph(adata)
scx.tl.sccfib(adata)
scx.tl.igclaps(adata)

print("\nscCFIB clusters, with the genes that carry most information:")
print(scx.get.clusters(adata)[["n_cells", "confidence", "top_genes"]].round(2).to_string())
if adata.obs["igclaps"].nunique() > 1:
    scx.tl.integrated_gradients(adata)
    print("\nIGCLAPS clusters, with the genes that the network relies on:")
    for cluster in adata.obs["igclaps"].cat.categories:
        print(f"{cluster:>3}  {', '.join(adata.uns['integrated_gradients']['names'][cluster][:5])}")

sc.tl.umap(adata, neighbors_key="ne")
sc.pl.umap(
    adata, color=["sccfib", "igclaps", "sccfib_confidence"], legend_loc="on data", show=False
)
plt.savefig("quickstart.png", dpi=100, bbox_inches="tight")
print("\nSaved quickstart.png")
