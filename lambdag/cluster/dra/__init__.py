"""Devices, and the claims that they are allocated to."""
