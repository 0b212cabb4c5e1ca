"""Design of population studies by exact and first-order Fisher information."""
