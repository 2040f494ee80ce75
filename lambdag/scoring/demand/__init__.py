"""The pods to expect next, for the scorers that keep room usable for them."""
