"""Credentials and HTTP."""
