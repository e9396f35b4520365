import subprocess
import sys

import numpy as np
import pytest
import torch

from daskdedup import InputError, streams
from daskdedup.arguments import require_whole, to_numpy
from daskdedup.execute.resources import local_resources


@pytest.mark.parametrize("value", [True, 2.0, "2", None, 0, 4])
def test_what_is_no_whole_number_in_the_range_is_refused(value):
    with pytest.raises(InputError, match=f"^n is {value!r}: give a whole number from 1 to 3$"):
        require_whole("n", value, 1, 3)


def test_each_caller_takes_the_numbers_that_it_took_in_release_0_1_0():
    assert type(require_whole("n", np.int8(3), 1, 3)) is int
    assert len(streams.arange(1e3)) == len(streams.arange(torch.tensor(1000))) == 1000
    assert local_resources(True, None).workers == 1
    with pytest.raises(InputError, match=r"workers is np.int64\(2\): .* of at least 1$"):
        local_resources(np.int64(2), None)
    with pytest.raises(InputError, match=r"rank is 2000: give a whole number from 0 to 1999$"):
        streams.arange(9).shard(2000, 2000)


def test_a_tensor_keeps_its_type_or_its_bits_unless_floats_are_cast():
    values = torch.tensor([1.5, -2], dtype=torch.bfloat16, requires_grad=True)
    assert to_numpy(values).view(np.uint16).tolist() == [0x3FC0, 0xC000]
    assert to_numpy(values, "float").tolist() == [1.5, -2]
    assert to_numpy(values.half()).dtype == np.float16
    assert to_numpy(values.long(), "double").dtype == np.int64


def test_checking_arguments_loads_no_array_library():
    code = "import sys, daskdedup.arguments; print({'numpy', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
