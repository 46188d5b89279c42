"""A stored IGCLAPS model as one function of the dense matrix: the reference for attributions."""

import numpy as np
import pandas as pd
import torch

from scx._anndata.stored import StoredFit


class WholeModel:
    def __init__(self, adata, column="igclaps"):
        fit = StoredFit.find(adata, "igclaps")
        genes = fit.model.genes
        self.labels = adata.obs[column]
        self.members = [
            torch.tensor(adata.obs["igclaps_leaf"][self.labels == group].unique()).long()
            for group in self.labels.cat.categories
        ]
        self.genes = pd.Index(genes.names[genes.chosen])
        self.values = torch.tensor(fit.read().expression.of_genes(genes.chosen).load().toarray())
        self.layer = {
            name: torch.tensor(array) for name, array in vars(fit.model.first_layer).items()
        }
        self.context = torch.tensor(
            adata.obsm.get("igclaps_context", np.empty((adata.n_obs, 0), "f4"))
        )
        graph = adata.obsp.get("igclaps_attention", adata.obsp["igclaps_distances"])
        self.edges = torch.tensor(np.stack(graph.nonzero()[::-1])).long()
        with fit.model.network("cpu") as network:
            self.network = network

    def baseline(self, kind):
        return torch.ones_like(self.values) * self.values.mean(dim=0) * (kind == "mean")

    def logits(self, values):
        inputs = torch.tensordot(values, self.layer["gene_weights"], 1) + self.layer["bias"]
        inputs = inputs + torch.tensordot(self.context, self.layer["context_weights"], 1)
        by_leaf = self.network.cluster_head(self.network(inputs, inputs, self.edges))
        return torch.stack([by_leaf[:, leaves].logsumexp(dim=1) for leaves in self.members], dim=1)

    def scores(self, values, group):
        """For the group's cells: its logit less the mean of the others."""
        logits, own = (
            self.logits(values)[torch.tensor((self.labels == group).to_numpy())],
            self.labels.cat.categories.get_loc(group),
        )
        return logits[:, own] - (logits.sum(dim=1) - logits[:, own]) / (logits.shape[1] - 1)

    def drops(self, group, genes, baseline):
        """The fall in score on resetting ``genes``, and random genes of like expression."""
        start, chosen = self.baseline(baseline), self.genes.get_indexer(genes)

        def drop(columns):
            reset = self.values.clone()
            reset[:, columns] = start[:, columns]
            return (self.scores(self.values, group) - self.scores(reset, group)).mean().item()

        level, rng = self.values.mean(dim=0).numpy(), np.random.default_rng(0)
        distance = np.abs(level[chosen, None] - level)
        distance[:, chosen] = np.inf
        alike = np.argsort(distance, axis=1)[:, :20]
        return drop(chosen), np.mean([drop(rng.permuted(alike, axis=1)[:, 0]) for _ in range(5)])
