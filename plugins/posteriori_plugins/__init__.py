"""The built-in methods. Each module announces its own through the `posteriori` entry point."""
