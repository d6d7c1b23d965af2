"""Matplotlib figures, drawn from the weighted points themselves."""
