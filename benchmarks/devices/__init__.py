"""Shared GPUs through ResourceClaims, by the protocol of the FGD paper."""
