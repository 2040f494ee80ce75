"""Finds the cheapest nodes to add so that the waiting pods fit. Start at planning.py."""
