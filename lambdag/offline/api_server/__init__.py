"""Plays the API server and the controllers, for the commands that write to no cluster."""
