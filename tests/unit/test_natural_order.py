"""The order of names that hold numbers."""

import random

from lambdag.model.values.text import natural_order


def test_numbers_sort_by_value_wherever_they_stand_in_a_name():
    names = ["", "2", "10", "w", "w2", "w2-9", "w2-10", "w2a", "w10", "w-2", "w-10", "w-a", "x1"]
    assert sorted(random.Random(0).sample(names, len(names)), key=natural_order) == names
