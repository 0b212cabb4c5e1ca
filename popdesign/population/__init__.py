"""Densities, scores, conditional modes and integration rules."""
