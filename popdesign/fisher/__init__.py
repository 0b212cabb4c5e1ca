"""First-order and exact information, its errors and its directions."""
