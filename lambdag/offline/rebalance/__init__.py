"""Plans moves of running pods on a snapshot, and sums up what they gain."""
