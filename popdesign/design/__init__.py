"""Criteria, ranking, search, sample size and sensitivity."""
