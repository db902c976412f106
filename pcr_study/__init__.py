"""Predict breast cancer's response to neoadjuvant chemotherapy from imaging."""
