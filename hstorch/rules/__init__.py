"""The rule model: hierarchies of star graphs over visual words."""
