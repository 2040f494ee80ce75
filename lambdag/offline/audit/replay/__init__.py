"""Places a cluster's pods anew."""
