"""The training loops, their checkpoints and inference."""
