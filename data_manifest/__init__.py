"""Descriptions of the public data sets, and the papers' published numbers."""
