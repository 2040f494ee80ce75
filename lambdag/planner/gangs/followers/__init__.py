"""The pods that a gang also needs, but that its controller makes only once others are bound."""
