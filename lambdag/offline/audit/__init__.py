"""What a cluster strands, what that costs, and what lambdag would change."""
