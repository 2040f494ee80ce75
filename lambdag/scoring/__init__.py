"""Scorers, and the profiles that rank them."""
