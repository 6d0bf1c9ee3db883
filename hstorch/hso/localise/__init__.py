"""Finds the learnt objects in new photos (section 6.1 of the hSO paper)."""
