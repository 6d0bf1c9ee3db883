"""Compares results with known labels. Learning never sees them."""
