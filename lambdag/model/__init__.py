"""Kubernetes objects as small typed values."""
