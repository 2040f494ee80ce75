"""Does for manifests what admission and the controllers would do in a cluster."""
