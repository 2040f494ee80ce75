"""Gangs on a network tree: how long large jobs wait, and how quickly a large one is planned."""
