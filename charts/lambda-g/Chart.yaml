apiVersion: v2
name: lambda-g
description: The lambdag scheduler, with a standby kube-scheduler for when it is down
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [scheduler, gpu, binpacking, gang-scheduling]
