"""The tree of cell groups, the evidence for its splits, and its levels, for both methods."""
