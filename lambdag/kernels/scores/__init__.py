"""Scoring formulas."""
