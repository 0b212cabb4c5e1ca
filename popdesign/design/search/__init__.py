"""Finding the best design in a search space."""
