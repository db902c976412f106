"""Phantoms and cohorts whose truth is known."""
