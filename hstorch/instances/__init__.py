"""Whatever has a place in a photo, and how it is found by tokens: things on a ground, and their parts."""
