"""Other projects' controllers, played against the sandbox in their own order of creation.

Each is a generator that takes a `Run`, and yields after every write and while it waits.
"""
