"""The goals that the operator pursues by itself, within budgets."""
