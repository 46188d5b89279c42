"""Scores for labels, graphs and gene rankings."""

from ._labels import agreement, edge_purity
from ._rankings import Overlap, ranking_overlap

__all__ = ["Overlap", "agreement", "edge_purity", "ranking_overlap"]
