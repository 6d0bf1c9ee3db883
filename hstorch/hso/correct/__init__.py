"""Changes to a learnt scene. None of them learns again, or needs the training photos."""
