"""The pod webhooks of LeaderWorkerSet, JobSet and Kueue, which the real controllers' pods meet."""

import base64
import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lambdag.operator.admission import certificates
from lambdag.sandbox.processes import LOOPBACK
from tests import objects
from tests.installed.played import job_set, kueue, leader_worker_set
from tests.installed.played.run import RUN


class _Review(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **self.server.answer(request["object"])}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Webhooks(ThreadingHTTPServer):
    """One server for the three. `configuration` registers it."""

    request_queue_size = 128

    def __init__(self, client, folder):
        super().__init__((LOOPBACK, 0), _Review)
        self._client = client
        pair = certificates.make([LOOPBACK], datetime.datetime.now(datetime.UTC))
        (path := folder / "played.pem").write_bytes(pair.key + pair.certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.configuration = _configuration(self.server_port, pair.certificate)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, pod):
        pod["metadata"].setdefault("annotations", {})
        if refusal := job_set.admit(pod, self._client):
            return {"allowed": False, "status": {"message": refusal}}
        leader_worker_set.admit(pod)
        kueue.admit(pod)
        patch = [
            {"op": "replace", "path": f"/{key}", "value": pod[key]} for key in ("metadata", "spec")
        ]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": encoded}


def _configuration(port, certificate):
    webhook = {
        "name": "played.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {
            "url": f"https://{LOOPBACK}:{port}/",
            "caBundle": base64.b64encode(certificate).decode(),
        },
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
            }
        ],
        "objectSelector": {"matchExpressions": [{"key": RUN, "operator": "Exists"}]},
    }
    kind = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    # The API server calls webhooks by name, so it comes after lambdag's, as LeaderWorkerSet's does.
    return objects.manifest(*kind, "played", webhooks=[webhook])
