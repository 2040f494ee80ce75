"""Bounds on input. A dump of 150,000 pods is about 2 GiB and 15 levels deep, with no aliases."""

MAX_FILE_BYTES = 8 * 2**30
MAX_DEPTH = 100
# Enough for each of 150,000 generated pods to share a whole spec through an alias.
MAX_ALIASED_VALUES = 100_000_000
MAX_WORKLOAD_PODS = 1_000_000

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
