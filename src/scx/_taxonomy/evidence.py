"""The evidence that a split separates cell types.

Three measures come from the split's own cells, and say how far its sides differ. Two come from the
rest of the tree, and say whether they differ as types do or as states of one type. Whatever those
give, a wide gap is kept, and noise is not.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .relatives import relatives
from .separation import GAP, Separations
from .signal import NOISE_BAR, signals
from .tree import Tree

#: A split needs an evidence of 1 for the default level, and this much for the fine one.
FINE_BAR = 0.35
# Gaps open by chance beside small groups. One of this many cells needs a gap twice as wide.
_FEW_CELLS = 15
# The share of the cells at which a state's size counts neither for it nor against it.
_SMALL_SHARE = 0.004


class Rule(NamedTuple):
    """The weights of the log evidence. ``benchmarks/evidence_rule.py`` fits them."""

    strength: float = 1.1
    signal: float = 1.35
    #: The chosen genes that a cell detects. Deep cells show even small differences.
    depth: float = -0.7
    constant: float = 0.86
    shared_markers: float = -0.87
    echo: float = -1.72


#: How many of a ``Rule``'s weights are for the split's own cells.
_OWN = Rule._fields.index("shared_markers")


@dataclass(frozen=True)
class Judgement:
    """By split."""

    #: What a ``Rule`` weighs, in its order.
    measures: np.ndarray
    is_noise: np.ndarray
    evidence: np.ndarray


@dataclass(frozen=True)
class Judge:
    """What is known of the leaves, for judging any tree over them."""

    strengths: np.ndarray
    sizes: np.ndarray
    genes: np.ndarray
    #: The sum of the log of the cells' depths.
    depths: np.ndarray
    separations: Separations

    def __call__(self, tree: Tree, rule: Rule) -> Judgement:
        sizes, genes = tree.totals(self.sizes), tree.totals(self.genes)
        smaller = sizes[tree.merges].min(axis=1)
        widths = self.separations(*tree.sides()) / GAP / (1 + (_FEW_CELLS / smaller) ** 3)
        # A gap reaches the default level, and four fifths of one the fine level.
        as_gap = np.minimum(widths, widths**5)
        signal = np.maximum(signals(tree, sizes, genes, as_gap > FINE_BAR), 1e-3)
        is_noise = signal < NOISE_BAR
        measures = np.zeros((len(signal), len(rule)))
        measures[:, :_OWN] = np.column_stack(
            [
                tree.means_across(self.strengths),
                np.log(signal),
                (tree.totals(self.depths) / sizes)[tree.merges].mean(axis=1),
                np.ones(len(signal)),
            ]
        )
        measures[~is_noise, _OWN:] = relatives(tree, sizes, genes, np.flatnonzero(~is_noise))
        evidence = np.exp(measures @ rule)
        # Short of a type, states are welcome, and the more so the more of the cells they concern.
        as_state = np.exp(measures[:, :_OWN] @ rule[:_OWN])
        as_state *= np.cbrt(smaller / sizes[-1] / _SMALL_SHARE)
        weak = evidence <= 1
        evidence[weak] = (as_state / (1 + as_state))[weak]
        weak &= ~is_noise
        evidence[weak] = np.maximum(evidence, as_gap)[weak]
        ceiling = np.where(is_noise, FINE_BAR * signal / NOISE_BAR, np.inf)
        return Judgement(measures, is_noise, np.minimum(evidence, ceiling))
