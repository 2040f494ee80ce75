"""One workload under lambdag and under kube-scheduler, in a sandbox."""
