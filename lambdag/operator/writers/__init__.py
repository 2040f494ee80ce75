"""Carries out the planner's actions."""
