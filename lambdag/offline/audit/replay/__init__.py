"""Places a cluster's pods anew, to compare two profiles."""
