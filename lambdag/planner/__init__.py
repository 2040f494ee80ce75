"""Events in, actions out: the queue, the bookings and the choice of node."""
