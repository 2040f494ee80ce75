"""Real etcd and kube-apiserver, and on request the programs that work against them."""

import contextlib
import json
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import urllib3

from lambdag.model.api.wire import Json
from lambdag.sandbox import releases
from lambdag.sandbox.client import Client
from lambdag.sandbox.kubelet import Kubelet
from lambdag.sandbox.processes import LOOPBACK, Program, Workspace, free_ports
from lambdag.sandbox.programs import find_program
from lambdag.sandbox.releases import Release
from lambdag.sandbox.waiting import IDLE_SECONDS

# The node lifecycle controller must stay out: it would declare nodes dead, for want of heartbeats.
WORKLOAD_CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "job",
    "disruption",
    "garbagecollector",
)
# They wait for parts that the sandbox lacks: controllers, and kubelets.
_UNSERVED_ADMISSION = ("ServiceAccount", "StorageObjectInUseProtection", "TaintNodesByCondition")
_STORE = "etcd"
# -P: a folder named lambdag in the working directory must not stand in for the package.
_PYTHON = (sys.executable, "-P")


@contextlib.contextmanager
def open_sandbox(
    *api_flags: str, saved: Path | None = None, release: Release = releases.DEFAULT
) -> Iterator["Sandbox"]:
    """A sandbox that is empty, or has the objects that an earlier one has `saved`."""
    with contextlib.closing(Workspace()) as workspace:
        if saved is not None:
            shutil.copytree(saved, workspace.folder / _STORE)
        sandbox = Sandbox(workspace, api_flags, release)
        try:
            yield sandbox
        finally:
            if sandbox.kubelet:
                sandbox.kubelet.stop()


class Sandbox:
    """A running etcd and kube-apiserver, which can start schedulers, controllers and a kubelet."""

    def __init__(self, workspace: Workspace, api_flags: Sequence[str], release: Release) -> None:
        self.release = release
        self.workspace = workspace
        self.kubelet: Kubelet | None = None
        self._api_flags = api_flags
        etcd_port, peer_port, self.port = free_ports(3)
        self.token = secrets.token_hex(16)
        self.certificate = workspace.folder / "kube-apiserver" / "apiserver.crt"
        self.client = Client(f"https://{LOOPBACK}:{self.port}", self.certificate, self.token)
        self.kubeconfig = self.write_kubeconfig(self.token)
        self.etcd_url = f"http://{LOOPBACK}:{etcd_port}"
        self._tokens = self._write(f'{self.token},admin,admin,"system:masters"\n')
        self._etcd = self._start_etcd(f"http://{LOOPBACK}:{peer_port}")
        self.api_server = self.start_api_server()

    def write_kubeconfig(self, token: str, **cluster: str) -> Path:
        """Writes a kubeconfig. `cluster` adds to or replaces the fields of its cluster."""
        defaults = {"server": self.client.server, "certificate-authority": str(self.certificate)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "user"}}],
            "clusters": [{"name": "sandbox", "cluster": defaults | cluster}],
            "users": [{"name": "user", "user": {"token": token}}],
        }
        return self._write(json.dumps(kubeconfig))

    def start_api_server(self, apis: str = "") -> Program:
        """Starts kube-apiserver. Call it again only after killing the one before."""
        key = self.certificate.with_suffix(".key")  # It makes this itself, before it needs it.
        self.api_server = self._start(
            "kube-apiserver",
            *self._common_flags("kube-apiserver", self.port),
            f"--runtime-config={apis or self.release.apis}",
            f"--etcd-servers={self.etcd_url}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--token-auth-file={self._tokens}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=lambdag-sandbox",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--disable-admission-plugins={','.join(_UNSERVED_ADMISSION)}",
            *self._api_flags,
        )
        self.api_server.wait_until(lambda: self.certificate.exists() and self.client.is_ready())
        return self.api_server

    def start_kube_scheduler(self, settings: Json | None = None, *flags: str) -> Program:
        """Starts it with no rate limit. `settings` go into its KubeSchedulerConfiguration."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 1e5, "burst": 100_000},
            "leaderElection": {"leaderElect": False},
            **(settings or {}),
        }
        config_file = self._write(json.dumps(config))
        return self.start_component("kube-scheduler", "/readyz", f"--config={config_file}", *flags)

    def start_controller_manager(
        self, controllers: Sequence[str] = WORKLOAD_CONTROLLERS
    ) -> Program:
        return self.start_component(
            "kube-controller-manager",
            "/healthz",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        )

    def start_kubelet(
        self, *, runs_pods: bool = True, seconds_to_ready: float = 0, only_in: str = ""
    ) -> Kubelet:
        """Starts the stand-in for every node's kubelet, in place of the one before."""
        if self.kubelet:
            self.kubelet.stop()
        self.kubelet = Kubelet(
            self.client, runs_pods=runs_pods, seconds_to_ready=seconds_to_ready, only_in=only_in
        )
        return self.kubelet

    def start_lambdag(
        self,
        *flags: str,
        kubeconfig: Path | None = None,
        entry: Sequence[str] = ("-m", "lambdag"),
        elects: bool = False,
    ) -> tuple[Program, str]:
        """Starts `lambdag run`. Returns it once it is ready, with the URL of its probes."""
        address = f"{LOOPBACK}:{free_ports(1)[0]}"
        command = [*_PYTHON, *entry, "run", *([] if elects else ["--no-leader-elect"]), *flags]
        command += [f"--listen={address}", f"--kubeconfig={kubeconfig or self.kubeconfig}"]
        program = self.workspace.start("lambdag", command)
        program.wait_until(lambda: _answers(f"http://{address}/readyz"))
        return program, f"http://{address}"

    def run_lambdag(self, *arguments: str) -> None:
        """Runs a command against the sandbox to its end. Raises if it fails."""
        command = [*_PYTHON, "-m", "lambdag", *arguments, f"--kubeconfig={self.kubeconfig}"]
        program = self.workspace.start(f"lambdag {arguments[0]}", command)
        if program.process.wait():
            program.require_running()

    def start_component(self, name: str, probe: str, *flags: str) -> Program:
        """Starts it on a free loopback port, whatever `flags` say, and waits for `probe`."""
        (port,) = free_ports(1)
        program = self._start(name, *flags, *self._common_flags(name, port))
        certificate = self.workspace.folder / name / f"{name}.crt"
        program.wait_until(lambda: _answers(f"https://{LOOPBACK}:{port}{probe}", certificate))
        return program

    def stop_and_save(self, folder: Path) -> None:
        self.api_server.kill()
        self._etcd.process.terminate()
        self._etcd.process.wait()
        shutil.copytree(self.workspace.folder / _STORE, folder)

    def _start_etcd(self, peer_url: str) -> Program:
        etcd = self._start(
            "etcd",
            f"--data-dir={self.workspace.folder / _STORE}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        )
        etcd.wait_until(lambda: _answers(f"{self.etcd_url}/health"))
        return etcd

    def _common_flags(self, name: str, port: int) -> list[str]:
        folder = self.workspace.folder / name
        serving = [f"--bind-address={LOOPBACK}", f"--secure-port={port}", f"--cert-dir={folder}"]
        return [*serving, self.release.gates]

    def _start(self, name: str, *flags: str) -> Program:
        return self.workspace.start(name, [find_program(name, self.release), *flags])

    def _write(self, text: str) -> Path:
        path = self.workspace.folder / secrets.token_hex(4)
        path.write_text(text)
        return path


def _answers(url: str, certificate: Path | None = None) -> bool:
    try:
        with urllib3.PoolManager(ca_certs=certificate and str(certificate)) as pool:
            return pool.request("GET", url, retries=False, timeout=IDLE_SECONDS).status == 200
    except urllib3.exceptions.HTTPError:
        return False
