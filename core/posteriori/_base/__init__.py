"""Types, errors and checks on arguments, which every other layer uses."""
