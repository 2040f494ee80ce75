"""Keeps the garbage collector from walking the test modules again and again."""

import gc

gc.set_threshold(50_000, 10, 10)  # As the `lambdag` command does.


def pytest_collection_finish():
    gc.freeze()
