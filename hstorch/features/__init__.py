"""From an image to a padded batch of points and descriptors, and from descriptors to words."""
