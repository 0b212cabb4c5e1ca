"""Trees to compiled predictions and derivatives."""
