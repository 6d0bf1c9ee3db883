"""Models and results as self-contained HTML."""
