"""A transformers text model with its tokenizer and sentence-transformers' pooling."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Inputs
from arena_plugins.encoders.sources import read_config
from arena_plugins.encoders.transformers_loader import LOCAL_OPTIONS, load_base_model

BATCH_SIZE = 32
DEFAULT_MAX_TOKENS = 512
"""The truncation length of a model that declares none."""
UNSET_LENGTH = 10**9
"""transformers represents an undeclared `model_max_length` by a value above this."""
POOLING_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "GELU": nn.GELU,
    "Identity": nn.Identity,
    "ReLU": nn.ReLU,
    "Tanh": nn.Tanh,
}


def pool_tokens(states: Tensor, mask: Tensor, mode: str) -> Tensor:
    """Reduce `states` [n, tokens, width] to [n, width]. `mask` [n, tokens] is right-padded."""
    weights = mask[:, :, None].to(states.dtype)
    if mode == "cls":
        return states[:, 0]
    if mode == "lasttoken":
        return states[torch.arange(len(states), device=states.device), mask.sum(1) - 1]
    if mode == "max":
        return states.masked_fill(weights == 0, -1e9).amax(1)
    if mode == "weightedmean":
        weights = weights.cumsum(1) * weights
    elif mode not in ("mean", "mean_sqrt_len_tokens"):
        raise ValueError(f"pooling_mode={mode} is not supported")
    total_weight = weights.sum(1).clamp_min(1)
    divisor = total_weight.sqrt() if mode == "mean_sqrt_len_tokens" else total_weight
    return (states * weights).sum(1) / divisor


class Normalize(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(features, dim=1)


class TextEncoder(nn.Module):
    """Maps `Texts` to features [n, width]. Without `modules.json`, it averages the tokens.

    `prefix` is prepended to each string; `None` selects the model's default prompt, if any.
    """

    def __init__(self, directory: Path, prefix: str | None) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        model = load_base_model(directory)[0]
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model
        self.tokenizer = AutoTokenizer.from_pretrained(
            directory, padding_side="right", **LOCAL_OPTIONS
        )
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        if prefix is None:
            config = read_config(directory / "config_sentence_transformers.json", {})
            prefix = config.get("prompts", {}).get(config.get("default_prompt_name"), "")
        self.prefix = prefix
        config = read_config(directory / "sentence_bert_config.json", {})
        self.is_lowercased = config.get("do_lower_case", False)
        max_tokens = config.get("max_seq_length") or self.tokenizer.model_max_length
        if max_tokens > UNSET_LENGTH:
            max_tokens = DEFAULT_MAX_TOKENS
        position_count = getattr(model.config.get_text_config(), "max_position_embeddings", 0)
        self.max_tokens = min(max_tokens, position_count) if position_count > 0 else max_tokens
        self.pooling_modes, self.output_layers = ["mean"], nn.Sequential()
        for module in read_config(directory / "modules.json", []):
            self._add_module(module["type"], directory / module["path"])

    def forward(self, inputs: Inputs) -> Tensor:
        # Some tokenizers return no token for an empty string.
        strings = [self.prefix + string.strip() or " " for string in inputs.strings]
        if self.is_lowercased:
            strings = [string.lower() for string in strings]
        # Sorting by token count minimises the padding in each batch.
        rows = self.tokenizer(strings, truncation=True, max_length=self.max_tokens)["input_ids"]
        order = torch.tensor([len(row) for row in rows]).argsort(stable=True)
        batches = [
            self._encode_batch([strings[index] for index in indices.tolist()])
            for indices in order.split(BATCH_SIZE)
        ]
        return self.output_layers(torch.cat(batches)[order.argsort()])

    def _encode_batch(self, strings: list[str]) -> Tensor:
        is_dual_encoder = hasattr(self.model, "get_text_features")
        tokens = self.tokenizer(
            strings,
            # SigLIP pools its last position, so its output depends on the padded length.
            padding="max_length" if is_dual_encoder else "longest",
            truncation=True,
            max_length=self.max_tokens,
            return_tensors="pt",
        ).to(next(self.model.parameters()).device)
        if is_dual_encoder:
            return self.model.get_text_features(**tokens).pooler_output
        states, mask = self.model(**tokens).last_hidden_state, tokens["attention_mask"]
        return torch.cat([pool_tokens(states, mask, mode) for mode in self.pooling_modes], 1)

    def _add_module(self, class_path: str, directory: Path) -> None:
        """Apply an entry of `modules.json`. `class_path` is only compared, never imported."""
        kind = class_path.rpartition(".")[2]
        if not class_path.startswith("sentence_transformers."):
            raise ValueError(f"modules.json requires the custom code {class_path}")
        if kind == "Pooling":
            self.pooling_modes = self._read_pooling_modes(directory / "config.json")
        elif kind == "Dense":
            self.output_layers.extend(_load_dense_layers(directory))
        elif kind == "Normalize":
            self.output_layers.append(Normalize())
        elif kind != "Transformer":
            raise ValueError(f"the module {class_path} in modules.json is not supported")

    def _read_pooling_modes(self, file: Path) -> list[str]:
        config: dict[str, Any] = read_config(file, {})
        if self.prefix and not config.get("include_prompt", True):
            raise ValueError("include_prompt=false is not supported with a prefix; set prefix=''")
        modes = config.get("pooling_mode") or [
            mode for flag, mode in POOLING_BY_FLAG.items() if config.get(flag)
        ]
        if not modes:
            raise ValueError(f"{file.parent.name}/config.json is missing or sets no pooling mode")
        return [modes] if isinstance(modes, str) else modes


def _load_dense_layers(directory: Path) -> list[nn.Module]:
    state = load_file(directory / "model.safetensors")
    out_features, in_features = state["linear.weight"].shape
    linear = nn.Linear(in_features, out_features, bias="linear.bias" in state)
    linear.load_state_dict({key.removeprefix("linear."): value for key, value in state.items()})
    activation = read_config(directory / "config.json", {})["activation_function"]
    if (name := activation.rpartition(".")[2]) not in ACTIVATIONS:
        raise ValueError(f"activation_function={activation} is not supported")
    return [linear, ACTIVATIONS[name]()]
