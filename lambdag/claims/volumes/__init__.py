"""Finds volumes for PersistentVolumeClaims."""
