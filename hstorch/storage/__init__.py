"""Checkpoints, result files, training state and the feature cache."""
