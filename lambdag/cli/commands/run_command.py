"""The flags of `lambdag run`."""

import gc
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lambdag.cli.commands.options import (
    ConfigOption,
    ContextOption,
    KubeconfigOption,
    require_names,
)
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.pods import opt_in
from lambdag.operator.election import timing

_ELECTION, _WEBHOOK, _DRY_RUN = "Leader election", "Webhook", "Dry run"


def run(
    listen: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where to serve /healthz, /readyz and /metrics."),
    ] = "127.0.0.1:9259",
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    log_format: Annotated[
        Literal["auto", "text", "json"],
        typer.Option(help="auto is text on a terminal, and JSON elsewhere."),
    ] = "auto",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="The least severe to log.")
    ] = "info",
    hold_namespace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Of the stand-in pods that keep kube-scheduler out of the room that preemption"
            " makes. Default: as --namespace.",
        ),
    ] = None,
    hold_pod_security_context: Annotated[
        str,
        typer.Option(metavar="JSON", help="Keys that replace those of the stand-in pods' own."),
    ] = "{}",
    hold_security_context: Annotated[
        str, typer.Option(metavar="JSON", help="The same for their container.")
    ] = "{}",
    no_leader_elect: Annotated[
        bool,
        typer.Option(
            "--no-leader-elect",
            help="Take no Lease. Only for a single replica with no standby.",
            rich_help_panel=_ELECTION,
        ),
    ] = False,
    namespace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Of the Lease and the webhook's Secret."
            " Default: the pod's own, else the kubeconfig context's.",
            rich_help_panel=_ELECTION,
        ),
    ] = None,
    lease_seconds: Annotated[
        int,
        typer.Option(
            min=timing.SHORTEST_SECONDS,
            max=600,
            metavar="N",
            help="The Lease's duration. Every period of the election is a share of it.",
            rich_help_panel=_ELECTION,
        ),
    ] = timing.DEFAULT_SECONDS,
    webhook_certs: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Serve the webhook, with the tls.crt and tls.key in this folder.",
            rich_help_panel=_WEBHOOK,
        ),
    ] = None,
    webhook_self_signed: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Serve the webhook, and keep its certificate in the Secret"
            " and the MutatingWebhookConfiguration of this name.",
            rich_help_panel=_WEBHOOK,
        ),
    ] = None,
    webhook_listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve it.", rich_help_panel=_WEBHOOK)
    ] = "127.0.0.1:9443",
    webhook_opt_in: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE",
            help="A value of the label lambdag.io/schedule that means us; may be repeated."
            " Default: true, and the scheduler's name.",
            rich_help_panel=_WEBHOOK,
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Write nothing and take no Lease. Log and count where pods would go.",
            rich_help_panel=_DRY_RUN,
        ),
    ] = False,
    shadow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Plan only this scheduler's pods; may be repeated. Default: every scheduler's.",
            rich_help_panel=_DRY_RUN,
        ),
    ] = None,
) -> None:
    """Schedule the pods that have schedulerName: lambda-g."""
    gc.disable()  # Until the imports are done: they make no garbage.
    from lambdag.inputs.config_file import load_config
    from lambdag.kube.client import credentials
    from lambdag.kube.writes import stand_ins
    from lambdag.operator import options

    has_webhook = webhook_certs is not None or webhook_self_signed is not None
    conflicts = {
        "--shadow needs --dry-run": shadow and not dry_run,
        "--dry-run serves no webhook, since that would change pods": dry_run and has_webhook,
        "choose --webhook-certs or --webhook-self-signed": webhook_certs and webhook_self_signed,
        "--webhook-opt-in needs a flag that serves the webhook": webhook_opt_in and not has_webhook,
    }
    if conflict := next((text for text, applies in conflicts.items() if applies), None):
        raise BadInput(conflict)
    require_names(
        {
            "--namespace": namespace,
            "--hold-namespace": hold_namespace,
            "--webhook-self-signed": webhook_self_signed,
        }
    )
    probes = options.Endpoint(*_parse_address("--listen", listen))
    hold_security = stand_ins.RESTRICTED.with_keys(
        _parse_object("--hold-pod-security-context", hold_pod_security_context),
        _parse_object("--hold-security-context", hold_security_context),
    )
    settings = load_config(config)
    webhook = options.WebhookOptions(
        options.Endpoint(*_parse_address("--webhook-listen", webhook_listen, lowest_port=1)),
        tuple(webhook_opt_in or opt_in.default_values(settings.scheduler_name)),
        webhook_certs,
        webhook_self_signed or "",
    )
    target = credentials.find_target(kubeconfig, context)
    namespace = namespace or credentials.own_namespace(target)

    from lambdag.operator import logs, main  # The slow imports, which a bad flag need not wait for.

    as_json = None if log_format == "auto" else log_format == "json"
    logs.configure(as_json=as_json, level=log_level)
    main.run(
        options.Options(
            target=target,
            config=settings,
            config_path=config,
            listen=probes,
            namespace=namespace,
            hold_namespace=hold_namespace or namespace,
            hold_security=hold_security,
            lease_seconds=lease_seconds,
            leader_elect=not (no_leader_elect or dry_run),
            dry_run=dry_run,
            shadowed=tuple(shadow or ()),
            webhook=webhook if has_webhook else None,
        )
    )


def _parse_object(flag: str, text: str) -> dict[str, Any]:
    with errors_at(flag):
        return wire.decode(text.encode(errors="replace"), wire.Json)


def _parse_address(flag: str, address: str, lowest_port: int = 0) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and lowest_port <= int(port) < 2**16):
        raise BadInput(f"{flag}: expected HOST:PORT, such as 127.0.0.1:9259, not {address!r}")
    return host.strip("[]"), int(port)
