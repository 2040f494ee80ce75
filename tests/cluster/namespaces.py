"""Cleans up the stand-ins' namespaces, for sandboxes that run no namespace controller."""

NAMESPACES = "/api/v1/namespaces"


def clear_holds(client):
    """Empties them, and lets go of those that are being deleted."""
    for namespace in client.items(NAMESPACES, labelSelector="app.kubernetes.io/name=lambda-g"):
        name = namespace["metadata"]["name"]
        client.delete_now(f"{NAMESPACES}/{name}/pods")
        jobs = f"/apis/batch/v1/namespaces/{name}/jobs"
        client.request("DELETE", jobs, {"propagationPolicy": "Background"})
        if "deletionTimestamp" in namespace["metadata"]:
            client.request("PUT", f"{NAMESPACES}/{name}/finalize", namespace | {"spec": {}})
