"""Improves a batch's plan by moving its pods."""
