"""The fused blocks and their kernels against the plain ones: on the host, and on any GPU."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tiny
from kcvqg_export import ops
from kcvqg_export.layers import Context, join_heads, split_heads
from kcvqg_export.lora import merge_adapters
from kcvqg_export.quantize import to_fp16

pytest.importorskip("cuda.bindings")
from kcvqg_export import fused

FP16 = {"atol": 4e-3, "rtol": 4e-3, "check_dtype": False}


@pytest.fixture(scope="module")
def kernels(gpu):
    return fused.Kernels(gpu)


@pytest.fixture
def place(gpu):
    """Where tensors go, with PyTorch on the kernels' stream."""
    torch.manual_seed(0)
    if gpu.name != "host" and not torch.cuda.is_available():
        pytest.skip("PyTorch cannot use the GPU")
    stream = None if gpu.name == "host" else torch.cuda.ExternalStream(gpu.stream)
    with torch.no_grad(), torch.cuda.stream(stream):
        yield "cuda" if stream else "cpu"


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("width", [8, 768, 960, fused.MAX_WIDTH])
def test_add_norm(kernels, place, kind, width):
    norm = kind(width, eps=0.1, device=place)
    for parameter in norm.parameters():
        parameter.normal_()
    x, change = torch.randn(2, 2, width, device=place) + 3, torch.randn(2, 2, width, device=place).half()
    x[0, 0, 0] = 1e5  # beyond fp16
    assert_close(kernels.add_norm(x, None, norm), (x, norm(x)), **FP16)
    assert_close(kernels.add_norm(x, change, norm), (x + change, norm(x + change)), **FP16)
    assert_close(kernels.add_norm(x, change, norm, post_norm=True), (norm(x + change),) * 2, **FP16)


@pytest.mark.parametrize("shape", [(1, 1, 16), (3, 2, 5120)])
def test_swiglu(kernels, place, shape):
    both = 4 * torch.randn(shape, device=place).half()
    both[0, 0, 0] = -200
    gate, values = both.float().chunk(2, -1)
    assert_close(kernels.swiglu(both), functional.silu(gate) * values, **FP16)


@pytest.fixture(params=["many threads", "few threads"])
def threads(request, monkeypatch):
    if request.param == "few threads":
        monkeypatch.setattr(fused, "FEW_HEADS", 0)


@pytest.mark.parametrize("width", fused.HEAD_WIDTHS)
@pytest.mark.parametrize(("tokens", "heads", "rotary"), [(1, 6, True), (3, 4, True), (2, 2, False)])
def test_attention_to_the_cache(kernels, place, threads, width, tokens, heads, rotary):
    start = torch.tensor([0, 70 - tokens], device=place)
    projected = 2 * torch.randn(2, tokens, (heads + 4) * width, device=place).half()
    cache = torch.randn(2, 2, 2, 70, width, device=place).half()
    angles = 7 * torch.rand(2, tokens, width // 2, device=place)

    query, key, value = split_heads(projected.float(), width).split([heads, 2, 2], 1)
    if rotary:
        query, key = (ops.rotate(each, angles.cos(), angles.sin()).half().float() for each in (query, key))
    written = [ops.write_cache(old, new, start) for old, new in zip(cache.float(), (key, value), strict=True)]
    places = start[:, None] + torch.arange(tokens, device=place)
    mask = (torch.arange(70, device=place) <= places[:, :, None])[:, None]

    turns = torch.cat([angles.cos(), angles.sin()], -1) if rotary else None
    found = kernels.attend(projected, *cache, start, turns)
    assert_close(found, join_heads(ops.attend(query, *written, mask)), **FP16)
    assert_close(list(cache), written, **FP16)


@pytest.mark.parametrize("length", [1, 197])
def test_attention_to_the_photo(kernels, place, threads, length):
    query = 30 * torch.randn(2, 2, 3 * 64, device=place).half()  # scores that would overflow exp
    memory = torch.randn(2, 2, 3, length, 64, device=place).half()
    expected = join_heads(ops.attend(split_heads(query.float(), 64), *memory.float()))
    assert_close(kernels.attend(query, *memory), expected, **FP16)


@pytest.fixture(scope="module")
def model(weights):
    merge_adapters(model := tiny.Kcvqg.load(weights))
    to_fp16(model)
    return model


@pytest.mark.parametrize("graph", ["vision", "fact_encoder", "llm", "decoder"])
def test_fused_blocks_match_plain_ones(kernels, place, model, graph):
    plain = copy.deepcopy(model.get_submodule(graph)).to(place)
    fused.fuse(fast := copy.deepcopy(plain), kernels)
    assert isinstance(fast.blocks, fused.FusedStack)

    def results(module):
        torch.manual_seed(0)
        if graph in ("vision", "fact_encoder"):
            return [module.blocks(torch.randn(2, 3, 64, device=place), Context())]
        kv_heads = plain.blocks[0].attention.kv_heads
        cache = list(torch.randn(4, 2, kv_heads, 8, 16, device=place).half())
        memory = torch.randn(2, 2, 2, 5, 16, device=place) if graph == "decoder" else ()
        tokens, start = torch.randint(99, (2, 2), device=place), torch.tensor([0, 3], device=place)
        prompt = module(tokens, start, 0 * start + 1, cache, *memory)[0]
        return [prompt, module(tokens[:, :1], start + 2, 0 * start, cache, *memory)[0], *cache]

    assert_close(results(fast), results(plain), atol=2e-2, rtol=1e-2)


def test_blocks_of_other_sizes_stay_plain(kernels, model):
    decoder = copy.deepcopy(model.decoder)
    decoder.blocks[1].cross.head_width = 24
    fused.fuse(decoder, kernels)
    assert not isinstance(decoder.blocks, fused.FusedStack)
