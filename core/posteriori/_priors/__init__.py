"""Priors, from SciPy's distributions and from functions of other parameters."""
