"""Persistent homology with cycles, and the masks made from them."""
