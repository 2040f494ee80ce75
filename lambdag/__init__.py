"""A Kubernetes scheduler that scores every node.

The `lambdag` command is the interface. `__version__` is the only public Python name.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
