"""Run, check and predict with any installed method."""
