"""The commands. Nothing else knows hydra."""
