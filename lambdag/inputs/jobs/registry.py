"""The kinds of job that a file can hold."""

from lambdag.inputs.jobs import (
    cron_job,
    job_set,
    kubeflow,
    leader_worker_set,
    ray,
    spark,
    train_job,
    volcano_job,
)

JOB_KINDS = (
    leader_worker_set.KIND,
    job_set.KIND,
    train_job.KIND,
    *train_job.RUNTIME_KINDS,
    *kubeflow.KINDS,
    *ray.KINDS,
    *spark.KINDS,
    volcano_job.KIND,
    cron_job.KIND,
)
