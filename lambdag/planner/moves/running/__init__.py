"""Carrying out a plan: hold room, evict, and bind each pod where the plan says."""
