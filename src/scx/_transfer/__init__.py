"""Labelling new cells from a reference, be its labels clusters or curated."""
