"""Results as HTML and SVG. It knows no model, so that results can draw themselves."""
