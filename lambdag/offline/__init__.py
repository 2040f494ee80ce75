"""Runs the planner on files or on a copy of a cluster, and reports."""
