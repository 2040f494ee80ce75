"""The search for the fewest and cheapest moves that meet a goal."""
