"""Folds, metrics, intervals and tests."""
