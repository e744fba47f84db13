"""Few-shot episodes: drawing them, and scoring predictions on them. Nothing here imports torch."""
