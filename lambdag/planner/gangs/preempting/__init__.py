"""Preemption for a gang: its victims are chosen for all its members at once."""
