"""The score plugins, one family to a file."""
