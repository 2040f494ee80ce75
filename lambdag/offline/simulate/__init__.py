"""Runs the planner against a simulated API server."""
