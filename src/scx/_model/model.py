"""The fitted model: what both methods keep, and what each must be able to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from .._expression.components import Projection
from .._expression.matrix import Expression
from .._taxonomy.levels import Taxonomy
from .._transfer.profiles import Profiles
from .explanations import Attributions, Baseline, CellMargin, CellsToExplain
from .fingerprints import fingerprints_of
from .genes import ModelGenes
from .sample import FitSample


@dataclass(frozen=True)
class Model(ABC):
    """In the methods, ``of_leaf`` gives each leaf's group in the labels at hand, or -1."""

    method: ClassVar[str]
    #: Whether scores come from a network, which reads the neighbours' genes and has gradients.
    has_network: ClassVar[bool] = False

    genes: ModelGenes
    projection: Projection
    sample: FitSample
    taxonomy: Taxonomy
    #: Of every fitted cell. None where an older format did not keep enough to tell.
    fingerprints: np.ndarray | None
    #: Of the leaves, to label new cells by. None in an older format.
    profiles: Profiles | None

    @property
    def context_width(self) -> int:
        """The number of inputs that a cell has besides its genes."""
        return 0

    @property
    def has_attention_graph(self) -> bool:
        """Whether its network reads other neighbours than those of the fit's graph."""
        return False

    def owns(self, embedding: np.ndarray) -> np.ndarray:
        """Which rows of an embedding this fit wrote."""
        if self.fingerprints is None:
            return np.ones(len(embedding), bool)
        return pd.Index(fingerprints_of(embedding)).isin(self.fingerprints)

    @abstractmethod
    def place(self, expression: Expression, present: np.ndarray, device: str | None) -> np.ndarray:
        """Where new cells lie in the fit's embedding. They have the genes marked ``present``."""

    @abstractmethod
    def margin(self, cell: CellsToExplain, of_leaf: np.ndarray, against: int | None) -> CellMargin:
        """One cell's lead over the group ``against``, or over its runner-up."""

    def attribute(
        self,
        cells: CellsToExplain,
        of_leaf: np.ndarray,
        against: int | None = None,
        baseline: Baseline = "mean",
        device: str | None = None,
    ) -> Attributions:
        """Integrated gradients of each cell's lead over one group, or over the others' mean."""
        raise ValueError(f"{self.method} has no network to take gradients of. Run scx.tl.igclaps.")
