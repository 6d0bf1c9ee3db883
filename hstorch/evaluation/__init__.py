"""Compares results with known labels."""
