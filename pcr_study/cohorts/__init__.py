"""Ways to make a cohort folder: import, fetch and simulate."""
