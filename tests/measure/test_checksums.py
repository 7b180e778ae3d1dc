import pytest

from farm.devices.cpu import Cpu
from tests.support.checksums import SUMMABLE, check_checksums


@pytest.mark.parametrize("case", SUMMABLE, ids=lambda case: case.name)
def test_checksums_pass_a_right_result_and_no_other(case):
    check_checksums(Cpu(), case)
