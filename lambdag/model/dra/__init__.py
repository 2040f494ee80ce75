"""Dynamic Resource Allocation (DRA): devices, and the claims that ask for them."""
