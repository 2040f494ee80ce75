"""The Helm chart, and the files that are generated from it."""
