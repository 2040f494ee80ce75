"""Chooses nodes for pods that are in no gang, a batch at a time."""
