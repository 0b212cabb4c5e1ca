"""Simulating trials and refitting them."""
