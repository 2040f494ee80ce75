"""Reads the user's prices, and the node types that can be bought."""
