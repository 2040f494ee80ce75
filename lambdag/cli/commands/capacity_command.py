"""The flags of `lambdag capacity`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from lambdag.cli import files
from lambdag.cli.commands.options import (
    ConfigOption,
    ContextOption,
    KubeconfigOption,
    Output,
    OutputOption,
    PathsArgument,
    PricesOption,
    ReleaseOption,
    SchedulerOption,
)
from lambdag.model.errors import BadInput


def capacity(
    paths: PathsArgument = None,
    node_types: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The types that you can buy: YAML or CSV. Default: the cluster's."
        ),
    ] = None,
    prices: PricesOption = None,
    domain_size: Annotated[
        int,
        typer.Option(
            min=1,
            metavar="N",
            show_default=False,
            help="How many nodes a new rack or other network domain can have."
            " Default: as many as the cluster's largest.",
        ),
    ] = 1,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the new nodes, for `lambdag simulate`."),
    ] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Find the cheapest nodes to add so that every pod fits. It only reads."""
    import yaml

    from lambdag.cli import progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.cli.reports import capacity_report, config_report
    from lambdag.inputs.files import documents
    from lambdag.inputs.prices.node_type_file import load_node_types
    from lambdag.inputs.prices.price_file import load_prices
    from lambdag.offline.capacity import manifests, planning

    if save == documents.STDIN:
        raise BadInput("--save: name a file; the report goes to standard output")
    if save:
        read = [*documents.list_files(paths or ()), node_types, prices, config, kubeconfig]
        files.refuse_to_overwrite("--save", save, read)
    types = load_node_types(node_types) if node_types else None
    market = planning.market_of(types, load_prices(prices), domain_size)
    if types and types.unused_columns:
        terminal.say(f"Columns of {node_types} not used: {', '.join(types.unused_columns)}")
    with files.replacing(save) if save else contextlib.nullcontext() as file:
        snapshot, settings, source = inputs.read_inputs(
            paths, config, kubeconfig, context, release, scheduler=scheduler, needs_nodes=not types
        )
        with progress.shown() as shown:
            found, nodes = planning.plan(snapshot, settings, market, shown)
        if file is not None:
            listed = {"apiVersion": "v1", "kind": "List", "items": [*manifests.manifests(nodes)]}
            yaml.dump(listed, file, yaml.CSafeDumper, sort_keys=False)
    found.config = source
    config_report.print_source(source, snapshot, as_json=output is Output.JSON)
    (terminal.print_json if output is Output.JSON else capacity_report.print_text)(found)
    if save:
        terminal.say(f"Wrote {save}")
