import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_fuzz_target_holds_on_a_few_random_inputs(name):
    numbers = random.Random(0)
    for length in range(60):
        TARGETS[name](numbers.randbytes(length))
