"""Moving running pods: what lambdag gains by it, beside reimplementations of other rules."""
