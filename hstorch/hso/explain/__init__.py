"""What a scene model says to people."""
