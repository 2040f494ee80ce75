"""Reads the config, and a snapshot of a cluster from files or from its API server."""
