"""Inference for targets with integer parameters."""
