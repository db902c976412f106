"""A cohort, its settings and its results folder."""
