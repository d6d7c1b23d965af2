"""Families of distributions, the transforms that they are made of, and their fitting."""
