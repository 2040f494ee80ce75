"""The filter plugins, one family to a file."""
