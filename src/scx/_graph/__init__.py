"""Neighbours, edge weights, communities and Network Enhancement."""
