"""Compares the profile that the user would deploy with kube-scheduler's."""
