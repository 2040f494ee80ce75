"""A pod and its constraints, and the objects that select or make pods."""
