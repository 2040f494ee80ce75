"""The network, as a tree of domains."""
