"""Both ways of drawing tokens, against `transformers`' filters."""

import numpy as np
import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from secondthoughts.activations import Sampling
from secondthoughts.interp.engine.sampling import GREEDY, NO_TOKEN, draw
from support import kernels

SAMPLINGS = [Sampling(), Sampling(top_p=1), Sampling(temperature=2, top_p=0.9), Sampling(top_k=7)]


@pytest.fixture
def by_kernel(monkeypatch):
    monkeypatch.setattr(kernels.module("sampling"), "BLOCK", 128 if kernels.DEVICE == "cpu" else 8192)
    return lambda logits, *rest: kernels.module("sampling").draw(logits.to(kernels.DEVICE), *rest).cpu()


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_sampling_follows_transformers(sampling):
    logits, draws = 2 * torch.randn(1, 300, generator=torch.Generator().manual_seed(0)), 4000
    scores = TopKLogitsWarper(sampling.top_k or 300)(None, logits / sampling.temperature)
    expected = TopPLogitsWarper(sampling.top_p)(None, scores).softmax(-1)[0].numpy()
    tokens = draw(logits.expand(draws, -1), ((np.arange(draws) + 0.5) / draws).tolist(), sampling)
    shares = np.bincount(tokens, minlength=300) / draws
    np.testing.assert_allclose(shares, expected, atol=1.5 / draws)
    assert not shares[expected == 0].any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_the_kernel_draws_the_same_tokens(by_kernel, sampling):
    rows, vocab = (6, 300) if kernels.DEVICE == "cpu" else (200, 50_257)
    logits = 4 * torch.randn(rows, vocab, generator=torch.Generator().manual_seed(0))
    logits[:, 5:20] = -torch.inf
    draws = np.linspace(0.001, 0.999, rows).tolist()
    differing = by_kernel(logits, draws, sampling).cpu() != draw(logits, draws, sampling)
    assert differing.sum() <= rows // 50  # among thousands of candidates, the order of a sum can move a boundary


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("sampling", SAMPLINGS[:2])
def test_a_row_may_ask_for_its_likeliest_token(by_kernel, sampling):
    logits = torch.tensor([1.0, 1.1, 1]).expand(3, -1)
    for way in (draw, by_kernel):
        assert way(logits, [0.99, GREEDY, 0.01], sampling).tolist() == [0, 1, 2]


def test_the_kernel_keeps_all_tokens_that_tie_with_the_last_one_kept(by_kernel):
    logits = torch.tensor([1.0, 0, 1, -9, 1]).expand(3, -1)
    assert by_kernel(logits, [0.9, 0.5, 0.1], Sampling(top_p=0.1)).tolist() == [0, 2, 4]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("sampling", SAMPLINGS[:2])
def test_no_token_is_drawn_from_what_overflowed(by_kernel, sampling):
    logits = torch.tensor([[0, torch.nan, 1], [0, torch.inf, 1], [0, 50, 1]])
    for way in (draw, by_kernel):
        assert way(logits, [0.5] * 3, sampling).tolist() == [NO_TOKEN, NO_TOKEN, 1]
