"""The inner loops of the search for moves."""
