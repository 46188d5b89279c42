"""The starting partition and the number of clusters, for both methods."""
