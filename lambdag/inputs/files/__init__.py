"""Reads manifests from YAML and JSON files."""
