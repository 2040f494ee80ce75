"""Matching claims to the things that can satisfy them."""
