"""Kubernetes objects and the config as small typed values."""
