"""Batch correction that goes only as far as shared populations give evidence."""
