"""A seeded search for small clusters on which a profile does clearly worse than kube-scheduler."""
