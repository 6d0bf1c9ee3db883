"""The scene model: hierarchical semantics of objects (hSO), after Parikh and Chen."""
