"""Bounds on input. The file size allows a dump of 150,000 pods over 50 KiB for each."""

MAX_FILE_BYTES = 8 * 2**30
MAX_DEPTH = 100
# Values that aliases may stand for. The second term lets any number of pods share a whole spec.
FREE_ALIASED_VALUES = 1_000_000
ALIASED_VALUES_PER_WRITTEN_VALUE = 100
MAX_WORKLOAD_PODS = 1_000_000

TOO_MANY_PODS = f"workloads exceed the limit of {MAX_WORKLOAD_PODS:,} pods"
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
TOO_LARGE = f"larger than the limit of {MAX_FILE_BYTES >> 30} GiB"
TOO_MANY_ALIASES = (
    f"aliases expand past the limit of {FREE_ALIASED_VALUES:,} values"
    f" plus {ALIASED_VALUES_PER_WRITTEN_VALUE} for each value written out"
)
