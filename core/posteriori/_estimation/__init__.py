"""From weighted points to estimates and their errors."""
