"""Topological cycles in DCE-MRI, and a 3D CNN."""
