"""IGCLAPS from expression to a clustering."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from sklearn.metrics import silhouette_score

from .._embedding.cells import EmbeddedCells, FitData, embed_cells
from .._model.clustering import Clustering
from .._taxonomy.draft import draft_taxonomy
from .._taxonomy.leaves import Leaves
from .._taxonomy.levels import Taxonomy
from .model import IgclapsModel
from .recipe import RECIPES, IgclapsRecipe

_SILHOUETTE_CELLS = 5000


@dataclass(frozen=True)
class IgclapsSettings:
    flavor: str
    given_n_neighbors: int | None
    epochs: int | None
    mask_rate: float
    adaptive_sampling: bool
    neighbor_positives: bool
    cluster_head: bool

    @property
    def recipe(self) -> IgclapsRecipe:
        options = asdict(self)
        del options["given_n_neighbors"]
        return replace(RECIPES[options.pop("flavor")], **options)

    def fit(
        self, data: FitData, n_clusters: int | None, resolution: float | None, seed: int
    ) -> Clustering:
        return self.fit_best(data, [n_clusters], resolution, seed)

    def fit_best(
        self,
        data: FitData,
        counts: Sequence[int | None],
        resolution: float | None,
        seed: int,
        *,
        truth: np.ndarray | None = None,
        device: str | None = None,
    ) -> Clustering:
        """Train for each of ``counts``, and keep the best silhouette."""
        from .learning import learn
        from .runtime import resolve_device

        recipe, on_device = self.recipe, resolve_device(device)
        embedded = lru_cache(1)(partial(embed_cells, data, recipe.embedding))

        def train(count: int | None) -> Clustering:
            cells: EmbeddedCells = embedded(
                self.given_n_neighbors or recipe.neighbors_for(data.expression.n_cells, count)
            )
            rng, start, threshold = np.random.default_rng(seed), None, None
            if recipe.taxonomy is not None:
                leaves = Leaves.find(cells, recipe.taxonomy, count or 2, rng)
                draft = draft_taxonomy(leaves, recipe.taxonomy.rule, count, resolution or 1)
                start, threshold = draft.labels, draft.taxonomy.threshold
            learned = learn(cells, recipe, start, count, truth=truth, device=on_device, rng=rng)
            return Clustering(
                cells=cells,
                leaves=learned.labels,
                taxonomy=Taxonomy(np.arange(learned.labels.max() + 1), threshold=threshold),
                embedding=learned.embedding,
                start=start,
                make_model=partial(
                    IgclapsModel,
                    architecture=recipe.architecture,
                    first_layer=learned.first_layer,
                    weights=learned.weights,
                    sample_inputs=learned.inputs[cells.sample],
                    sample_context=learned.context[cells.sample],
                ),
                tables={"history": pd.DataFrame(learned.history).rename_axis("epoch")},
                context=learned.context if learned.context.size else None,
            )

        if len(counts) == 1:
            return train(counts[0])
        scores: list[float] = []

        def silhouette(fit: Clustering) -> float:
            size = min(len(fit.leaves), _SILHOUETTE_CELLS)
            scores.append(
                silhouette_score(fit.embedding, fit.labels, sample_size=size, random_state=0)
            )
            return scores[-1]

        best = max(map(train, counts), key=silhouette)
        best.tables["silhouettes"] = pd.DataFrame({"n_clusters": counts, "silhouette": scores})
        return best
