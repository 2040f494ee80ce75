"""Device selectors, in Kubernetes' dialect of the Common Expression Language."""
