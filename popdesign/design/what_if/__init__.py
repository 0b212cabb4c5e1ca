"""How a choice of design fares when its assumptions are wrong."""
