"""Markov kernels, which move many particles at once."""
