"""Radiomics, clinical encoding and feature selection."""
