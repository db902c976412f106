"""The study notebooks that papermill runs."""
