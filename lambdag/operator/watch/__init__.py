"""Turns what the API server reports into the planner's events."""
