"""One run of a method: its seed, workers, checkpoint, progress and final checks."""
