"""Checks that rest on objects. Section 3.3 of the hSO paper proposes this use, and leaves the method open."""
