"""The parts of the dense-grid reference. None imports the package's models or integration.

A subject's log-likelihood is written as features of the data times coefficients that depend only on
the parameters. Arrays of parameters, levels and coefficients have a column for each point, so that
the innermost loops vectorise. Random effects are standardised; quantities are on the log scale.
"""
