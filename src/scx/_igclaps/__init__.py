"""IGCLAPS. All of torch lives here, and only `recipe` may be imported without it."""
