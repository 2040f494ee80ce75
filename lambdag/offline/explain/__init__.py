"""Why a pod is on its node, or on none."""
