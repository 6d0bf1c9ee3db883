"""From photos to objects (sections 4.2 to 4.5 of the hSO paper)."""
