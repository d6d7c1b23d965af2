"""The one wrapper round a target: counts, the budget, batches, checks on values and replay."""
