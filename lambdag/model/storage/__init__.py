"""PersistentVolumeClaims, volumes and CSI objects."""
