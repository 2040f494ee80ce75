"""Which replica may write, and when the standby kube-scheduler takes over."""
