"""A kube-scheduler extender on loopback that notes what it is offered, and refuses it all."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Request(BaseHTTPRequestHandler):
    """One call from kube-scheduler."""

    def do_POST(self):
        offer = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        uid = offer["Pod"]["metadata"]["uid"]
        if self.path == "/filter":
            self.server.feasible[uid] = set(offer["NodeNames"])
            refused = dict.fromkeys(offer["NodeNames"], "refused by the extender")
            reply = {"NodeNames": [], "FailedAndUnresolvableNodes": refused}
        else:
            self.server.victims[uid] = {
                node: ({pod["UID"] for pod in found["Pods"]}, found["NumPDBViolations"])
                for node, found in offer["NodeNameToMetaVictims"].items()
            }
            reply = {"NodeNameToMetaVictims": {}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Extender(ThreadingHTTPServer):
    """So nothing is bound or evicted, and every probe meets the same cluster."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.feasible = {}
        self.victims = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *details):
        # kube-scheduler is killed as soon as it has answered, perhaps in mid-request.
        if not isinstance(sys.exception(), ConnectionError | json.JSONDecodeError):
            super().handle_error(*details)

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    @property
    def settings(self):
        verbs = {"filterVerb": "filter", "preemptVerb": "preempt", "nodeCacheCapable": True}
        url = f"http://127.0.0.1:{self.server_port}"
        return {"percentageOfNodesToScore": 100, "extenders": [{"urlPrefix": url, **verbs}]}
