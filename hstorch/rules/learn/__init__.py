"""From a collection to rules (section 5 of the rule paper)."""
