"""The labels by which the webhook knows which new pods to take."""

OPT_IN_KEY = "lambdag.io/schedule"
OWN_PODS = ("app.kubernetes.io/name", "lambda-g")


def default_values(scheduler_name: str) -> tuple[str, ...]:
    """The values of the label that mean us, unless the webhook's flags name others."""
    return "true", scheduler_name
