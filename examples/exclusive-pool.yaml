# Use only the nodes labelled lambdag.io/scheduler=lambda-g.
apiVersion: lambdag.io/v1
kind: SchedulerConfig
pool: exclusive
