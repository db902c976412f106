"""Diffusion and perfusion maps."""
