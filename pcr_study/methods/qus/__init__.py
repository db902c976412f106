"""Quantitative ultrasound, and small networks."""
