"""Everything that the scheduler writes to pods, claims, PodGroups and Events."""
