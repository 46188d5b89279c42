"""Normalising, choosing genes and finding components, over chunks of rows."""
