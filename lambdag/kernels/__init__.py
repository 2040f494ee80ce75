"""Compiled loops over nodes: arrays in, arrays out."""
