"""Gangs: groups of pods that must be placed all together or not at all."""
