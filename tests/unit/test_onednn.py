import pytest
import torch
from helpers import Stock

from graftio.inference.onednn import use_onednn


def operations(action):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        action()
    return {event.name for event in profile.events()}


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN")
@torch.inference_mode()
def test_a_model_gives_the_same_logits_through_onednn(base):
    model = Stock(base, dtype=torch.float32).model.requires_grad_(False)
    ids = torch.arange(24).view(2, 12)
    stock = model(ids).logits
    with use_onednn():
        torch.testing.assert_close(model(ids).logits, stock, atol=1e-4, rtol=1e-4)
        assert "aten::mkldnn_linear" in operations(lambda: model(ids))
    assert "aten::mkldnn_linear" not in operations(lambda: model(ids))


def test_what_onednn_cannot_take_is_left_to_pytorch():
    layer, rows = torch.nn.Linear(3, 2), torch.ones(4, 3)
    with use_onednn():
        layer(rows).sum().backward()
        layer.requires_grad_(False)
        assert layer(rows[:0]).shape == (0, 2)
        assert layer.double()(rows.double()).dtype == torch.float64
    assert layer.weight.grad.tolist() == [[4, 4, 4]] * 2
