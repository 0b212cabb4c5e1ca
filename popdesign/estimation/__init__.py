"""Objectives, fitting and simulate-and-refit."""
