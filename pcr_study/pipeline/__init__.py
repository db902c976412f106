"""Settings, cache, notebook runner, report and command line."""
