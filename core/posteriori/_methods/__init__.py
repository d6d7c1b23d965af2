"""The protocols of methods and stages, and the registry that finds them by name."""
