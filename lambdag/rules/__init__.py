"""Hard constraints, as node masks with reasons."""
