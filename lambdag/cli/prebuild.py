"""Compiles every kernel into this installation, for a baseline of processors.

The Dockerfile runs it, as `python -m lambdag.cli.prebuild`.
"""

from pathlib import Path

from numba.core import config

from lambdag.cli import progress, terminal
from lambdag.kernels import prebuilt


def main() -> None:
    # Compiling a kernel also runs it, so the baseline has to suit the builder too.
    baseline = next((each for each in prebuilt.BASELINES if not each.lacking()), None)
    if baseline is None:
        terminal.say("No baseline suits this processor, so the kernels will be compiled at start.")
        return
    baseline.target()
    config.CACHE_DIR = ""  # type: ignore[attr-defined]  # The cache is then beside the source.
    marker = Path(str(baseline.marker()))
    marker.parent.mkdir(exist_ok=True)
    marker.touch()

    from lambdag.planner.warmup import warm_up  # This defines the kernels.

    with progress.shown():
        warm_up()
    terminal.say(f"Compiled the kernels for {baseline.name}.")


if __name__ == "__main__":
    main()
