"""Filters: the hard constraints, as node masks with reasons."""
