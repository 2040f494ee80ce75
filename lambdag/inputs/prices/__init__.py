"""Reads the user's prices."""
