"""IGCLAPS from expression to a clustering."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from sklearn.metrics import silhouette_score

from .._embedding.cells import EmbeddedCells, FitData, embed_cells
from .._model.clustering import Clustering, Relinked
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
    #: The user chose the CPU. Another choice is not kept, as the next machine may lack it.
    cpu_only: bool = False

    @property
    def later_device(self) -> str | None:
        """For the calls that run the network again and take no ``device``."""
        return "cpu" if self.cpu_only else None

    @property
    def recipe(self) -> IgclapsRecipe:
        options = asdict(self)
        del options["cpu_only"]
        if options.pop("given_n_neighbors") is not None:
            options["graph_widening"] = 1
        return replace(RECIPES[options.pop("flavor")], **options)

    def fit(
        self, data: FitData, n_clusters: int | None, resolution: float | None, seed: int
    ) -> Clustering:
        return self.fit_best(data, [n_clusters], resolution, seed, device=self.later_device)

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
            rng = np.random.default_rng(seed)
            learned = learn(
                cells, recipe, count, resolution or 1, truth=truth, device=on_device, rng=rng
            )
            is_relinked = recipe.from_components and cells.given_graph is None
            return Clustering(
                cells=learned.cells,
                leaves=learned.leaves,
                taxonomy=learned.taxonomy,
                embedding=learned.embedded.components,
                start=learned.drafted,
                make_model=partial(
                    IgclapsModel,
                    architecture=learned.architecture,
                    first_layer=learned.first_layer,
                    weights=learned.weights,
                    sample_inputs=learned.sample_inputs,
                    sample_context=learned.context[cells.sample],
                    n_attended=cells.n_neighbors if is_relinked else None,
                ),
                tables={"history": pd.DataFrame(learned.history).rename_axis("epoch")},
                context=learned.context if learned.context.size else None,
                relinked=Relinked(learned.embedded, learned.attention) if is_relinked else None,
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
