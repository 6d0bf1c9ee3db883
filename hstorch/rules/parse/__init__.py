"""From words to a tree (section 4 of the rule paper)."""
