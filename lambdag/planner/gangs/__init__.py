"""Gangs: pods that are placed all together or not at all, close on the network."""
