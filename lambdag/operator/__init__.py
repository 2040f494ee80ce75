"""The process that connects the planner to a live cluster."""
