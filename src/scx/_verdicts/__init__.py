"""What each cluster is: a population, a stretch of a gradient, or a technical artefact."""
