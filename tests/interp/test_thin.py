"""The compiled products of decoding, against torch's own."""

import subprocess
import sys

import pytest
import torch

from secondthoughts.interp.engine import thin


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("count", "width"), [(1, 128), (4, 128), (7, 8), (12, 8)])
def test_a_product_matches_torch_and_reads_no_further_than_it_must(dtype, count, width):
    torch.manual_seed(0)
    pool, rows = torch.randn(6, 2, 16, width).to(dtype), torch.randn(5, 2, count, 16)
    pages, depths = torch.tensor([4, 0, 5, 2, 1]), torch.tensor([16, 5, 0, 8, 1])
    rows *= (torch.arange(16) < depths[:, None])[:, None, None]
    expected = rows @ pool[pages].float()
    pool[0, :, 8:] = pool[5] = pool[3] = torch.nan
    torch.testing.assert_close(thin.product(rows, pool, pages, depths), expected)


def test_the_first_product_leaves_torch_its_number_of_threads():
    program = """
import torch
from secondthoughts.interp.engine import thin
torch.set_num_threads(1)
thin.product(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 4, 8), torch.tensor([0]), torch.tensor([4]))
print(torch.get_num_threads())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == [b"1"]
