"""One style, and the figures."""
