"""Checks that need no object, and calibration. Nothing here imports hso."""
