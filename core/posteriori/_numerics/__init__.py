"""Arithmetic that methods share: differences, curvature, weights and distributions."""
