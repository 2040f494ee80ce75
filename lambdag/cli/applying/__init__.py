"""The side of the journal that `lambdag apply` is on."""
