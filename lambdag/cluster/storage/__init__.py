"""Volumes, and their attachments to nodes."""
