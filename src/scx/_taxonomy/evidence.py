"""The evidence that a split separates cell types, from the split's own cells.

evidence = a constant * strength * signal * depth, each to a power

Whatever that gives, a wide gap is kept, and noise is not.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .separation import GAP, Separations
from .signal import NOISE_BAR, signals
from .tree import Tree

#: A split needs an evidence of 1 for the default level, and this much for the fine one.
FINE_BAR = 0.35
# Gaps open by chance beside small groups. One of this many cells needs a gap twice as wide.
_FEW_CELLS = 15
_USUAL_SHARE = 0.03


class Rule(NamedTuple):
    """The powers, and the log of the constant. ``benchmarks/evidence_rule.py`` fits them."""

    strength: float = 1.09
    signal: float = 1.18
    #: The chosen genes that a cell detects. Deep cells show even small differences.
    depth: float = -0.89
    constant: float = 2.37


@dataclass(frozen=True)
class Judgement:
    """By split."""

    #: The logarithms that a ``Rule`` weighs, in its order.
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
        sizes = tree.totals(self.sizes)
        signal = np.maximum(signals(tree, sizes, tree.totals(self.genes)), 1e-3)
        measures = np.column_stack(
            [
                tree.means_across(self.strengths),
                np.log(signal),
                (tree.totals(self.depths) / sizes)[tree.merges].mean(axis=1),
                np.ones(len(signal)),
            ]
        )
        evidence, is_noise = np.exp(measures @ rule), signal < NOISE_BAR
        smaller, weak = sizes[tree.merges].min(axis=1), evidence < 1
        # Short of a type, a split tells the user more the more of the cells it concerns.
        evidence[weak] **= np.cbrt(_USUAL_SHARE * sizes[-1] / smaller[weak])
        weak &= ~is_noise
        widths = self.separations(*tree.sides()[:, weak]) / GAP
        widths /= 1 + (_FEW_CELLS / smaller[weak]) ** 3
        # A gap reaches the default level, and four fifths of one the fine level.
        evidence[weak] = np.maximum(evidence[weak], np.minimum(widths, widths**5))
        ceiling = np.where(is_noise, FINE_BAR * signal / NOISE_BAR, np.inf)
        return Judgement(measures, is_noise, np.minimum(evidence, ceiling))
