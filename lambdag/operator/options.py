"""What `lambdag run` was asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lambdag.config.config import Config
from lambdag.kube.client import credentials
from lambdag.kube.writes.stand_ins import Security


class Endpoint(NamedTuple):
    """An address to listen on."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class WebhookOptions:
    """The flags of the webhook."""

    listen: Endpoint
    opt_in_values: tuple[str, ...]
    certificates: Path | None  # A folder. With none, we make them.
    object_name: str  # Then, of their Secret and of the MutatingWebhookConfiguration.


class HoldOptions(NamedTuple):
    """Where the stand-ins are, and how long they wait for a successor."""

    namespace: str
    security: Security
    expiry_seconds: int  # After the leader has died.
    handover_seconds: int  # After it has stopped.


@dataclass(frozen=True)
class Options:
    """The flags of `lambdag run`, with their files read and their defaults filled in."""

    target: credentials.KubeConfig
    config: Config
    config_path: Path | None
    listen: Endpoint
    namespace: str
    hold_namespace: str
    hold_security: Security
    lease_seconds: int
    leader_elect: bool
    dry_run: bool
    shadowed: tuple[str, ...]
    webhook: WebhookOptions | None

    @property
    def holds(self) -> HoldOptions:
        handover = self.lease_seconds if self.leader_elect else 0
        return HoldOptions(
            self.hold_namespace, self.hold_security, 3 * self.lease_seconds, handover
        )
