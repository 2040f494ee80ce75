"""Plans that move running pods, and how far they have come."""
