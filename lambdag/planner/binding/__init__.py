"""From a chosen node to a Binding: assume, pre-bind, permit and recheck."""
