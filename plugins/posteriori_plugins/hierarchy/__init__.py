"""Nested Laplace approximations, for targets that are normal given a few hyperparameters."""
