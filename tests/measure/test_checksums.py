"""Tests the CPU's checksums."""

import pytest

from farm.devices.cpu import Cpu
from tests.support.checksums import SUMMABLE, check_checksums


@pytest.mark.parametrize("case", SUMMABLE, ids=lambda case: case.name)
def test_checksums_accept_only_the_correct_result(case):
    check_checksums(Cpu(), case)
