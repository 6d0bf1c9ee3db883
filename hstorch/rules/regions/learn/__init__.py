"""Learning the rules over regions from a collection."""
