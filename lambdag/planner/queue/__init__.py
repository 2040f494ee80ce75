"""The pods that wait for a node, and what makes them worth trying again."""
