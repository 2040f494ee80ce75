"""The scheduler as a state machine: events in, actions out."""
