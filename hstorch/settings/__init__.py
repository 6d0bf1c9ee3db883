"""Frozen dataclasses of settings, with their limits. Imports no torch."""
