"""Quantitative ultrasound, from RF frames to features."""
