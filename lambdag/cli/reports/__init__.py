"""Each command's output."""
