"""Figures, tables, galleries and the page."""
