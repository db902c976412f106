"""The cache, fingerprints and the parallel map."""
