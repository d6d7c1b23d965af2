"""The Target protocol, and the targets that are made from a user's function."""
