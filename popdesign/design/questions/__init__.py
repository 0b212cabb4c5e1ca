"""The questions that follow once a design is chosen."""
