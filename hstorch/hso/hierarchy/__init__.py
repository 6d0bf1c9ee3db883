"""How objects lie relative to each other (sections 4.6 and 4.7 of the hSO paper)."""
