"""The kinds of observation. Each gives a density, a way to draw, and its own information."""
