"""What many kinds have in common: quantities, selectors, taints and text."""
