"""Finds devices for ResourceClaims."""
