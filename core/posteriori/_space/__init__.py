"""Named parameters, their supports, and the map to free (unconstrained) coordinates."""
