"""Decomposed diffusion MRI, radiomics and boosted trees."""
