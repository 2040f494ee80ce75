"""Loads every file in `plugins`, and says what scoring as a whole reads of pods."""

import importlib
import pkgutil

from lambdag.config.scorers import Scorer
from lambdag.scoring import plugins
from lambdag.scoring.packing import TermBuilder
from lambdag.scoring.plugin import LOAD, PLUGINS, ScorePlugin

for _module in pkgutil.iter_modules(plugins.__path__, f"{plugins.__name__}."):
    importlib.import_module(_module.name)

TERM_BUILDERS: dict[type, TermBuilder] = {k: each.term for k, each in PLUGINS.items() if each.term}
# Whatever the scorers: an annotation picks the profile, and the priority decides which waiting
# pods count as demand. The uid is left out, since it only finds what is kept for that one pod.
PIPELINE_READS = (*LOAD, "priority")
# The load of the other pods decides which resources are packed.
PIPELINE_READS_OF_OTHERS = LOAD
READS = frozenset(PIPELINE_READS).union(*(each.reads for each in PLUGINS.values()))
READS_OF_OTHERS = frozenset(PIPELINE_READS_OF_OTHERS).union(
    *(each.reads_of_others for each in PLUGINS.values())
)


def plugin_of(settings: Scorer) -> ScorePlugin:
    return PLUGINS[type(settings)]
