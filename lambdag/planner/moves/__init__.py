"""Moves running pods so that more fits: what may move, the search, and carrying a plan out."""
