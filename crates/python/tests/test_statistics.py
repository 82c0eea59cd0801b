"""gather_statistics. Skipped where torch, or for some tests transformers, is not installed."""

import numpy as np
import pytest
from safetensors import safe_open

from tensorbits import gather_statistics

torch = pytest.importorskip("torch")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gate = torch.nn.Linear(6, 4)
        self.up = torch.nn.Linear(6, 4)
        self.down = torch.nn.Linear(4, 6)
        self.unused = torch.nn.Linear(3, 3)

    def forward(self, x, attention_mask=None):
        return self.down(self.gate(x) * self.up(input=x))


def read(path):
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return file.metadata(), {name: file.get_tensor(name) for name in names}


@pytest.mark.parametrize("diagonal", [False, True])
def test_sums_leave_out_padding_and_store_a_shared_input_once(tmp_path, diagonal):
    model = Block()
    x = torch.randn(2, 3, 5, 6)
    mask = torch.arange(5) < torch.tensor([[5], [2], [4]])
    with gather_statistics(model, tmp_path / "s", diagonal=diagonal):
        model(x[0], attention_mask=mask.long())
        model(x[1])
    metadata, tensors = read(tmp_path / "s")

    rows = torch.cat([x[0][mask], x[1].flatten(0, 1)])
    for name, inputs in {"gate": rows, "down": model.gate(rows) * model.up(rows)}.items():
        values = inputs.detach().double().numpy()
        moment = values.T @ values
        expected = np.diag(moment) if diagonal else moment
        np.testing.assert_allclose(tensors[f"{name}.moment"], expected, atol=1e-4)
        np.testing.assert_allclose(tensors[f"{name}.largest"], [abs(values).max()], rtol=1e-6)
    assert metadata == {"tensorbits.statistics": "1", "up.moment": "gate"}
    assert tensors["up.tokens"].tolist() == [26]
    assert tensors["up.weight_norm"] == pytest.approx(np.linalg.norm(model.up.weight.detach()))
    assert not any(name.startswith(("unused", "up.moment")) for name in tensors)
    assert not model.gate._forward_pre_hooks


def test_failures_write_nothing_and_replace_nothing(tmp_path):
    model = Block()
    path = tmp_path / "s"
    with pytest.raises(ValueError, match="no linear layer"), gather_statistics(model, path):
        pass
    with pytest.raises(ValueError, match="inputs of gate"), gather_statistics(model, path):
        model(torch.full((1, 6), torch.inf))
    with pytest.raises(RuntimeError), gather_statistics(model, path):
        model(torch.ones(1, 7))
    with pytest.raises(FileNotFoundError), gather_statistics(model, path / "s"):
        pytest.fail("the block ran")
    assert not list(tmp_path.iterdir())

    path.write_text("mine")
    with pytest.raises(FileExistsError, match="force=True"), gather_statistics(model, path):
        pytest.fail("the block ran")
    with gather_statistics(model, path, force=True), torch.autocast("cpu"):
        model(torch.full((1, 6), 1.001))
    assert read(path)[1]["gate.moment"][0, 0] == pytest.approx(1.001**2)


@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe", "phi3"])
def test_layers_are_named_as_in_the_checkpoint(tmp_path, model_type):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "moe_intermediate_size": 24}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1}
    experts = {"num_local_experts": 3, "num_experts_per_tok": 2}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=50, pad_token_id=0, **sizes, **heads, **experts
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    with gather_statistics(model, tmp_path / "s"):
        model(torch.arange(20).view(2, 10), attention_mask=torch.ones(2, 10).tril(8))
    metadata, tensors = read(tmp_path / "s")

    routed = 0
    for key, weight in read(tmp_path / "model.safetensors")[1].items():
        name = key.removesuffix(".weight")
        if weight.ndim == 2 and not name.endswith((".gate", "embed_tokens")):
            owner = metadata.get(f"{name}.moment", name)
            assert tensors[f"{owner}.moment"].shape == (weight.shape[1],) * 2
            assert tensors[f"{name}.weight_norm"] == pytest.approx(np.linalg.norm(weight), 1e-5)
            routed += tensors[f"{name}.tokens"][0] if ".experts." in name else 0
    assert routed == (0 if model_type == "phi3" else 19 * 2 * 3)
