"""The affinity with which LeaderWorkerSet and JobSet give a group a domain of its own."""

from lambdag.model.api.wire import REQUIRED


def keep_exclusive(pod, label, topology_key, **scope):
    def term(*operators):
        own = [pod["metadata"]["labels"][label]]
        expressions = [
            {"key": label, "operator": each, **({} if each == "Exists" else {"values": own})}
            for each in operators
        ]
        selector = {"matchExpressions": expressions}
        return {REQUIRED: [{"labelSelector": selector, "topologyKey": topology_key, **scope}]}

    pod["spec"]["affinity"] = {
        "podAffinity": term("In"),
        "podAntiAffinity": term("Exists", "NotIn"),
    }
