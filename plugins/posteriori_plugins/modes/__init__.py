"""Finding where a target's mass lies, and whether there is a finite amount of it."""
