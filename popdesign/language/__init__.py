"""Model text to a checked expression tree."""
