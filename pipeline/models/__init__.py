"""Layers, losses and scoring: one file per model, and no training loop."""
