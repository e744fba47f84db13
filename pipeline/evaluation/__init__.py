"""Scores to figures. Plain NumPy: nothing here imports torch."""
