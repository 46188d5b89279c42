"""IGCLAPS. All of torch lives here, and is imported only when a network has to run."""
