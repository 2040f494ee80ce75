apiVersion: v2
name: lambda-g
description: The lambdag scheduler, with a standby kube-scheduler for when it is down
type: application
version: 0.1.0
appVersion: 0.1.0
# The -0 admits versions with a vendor's suffix, such as v1.32.3-eks-4096722.
kubeVersion: ">=1.32.0-0"
keywords: [scheduler, gpu, binpacking, gang-scheduling]
