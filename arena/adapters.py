"""Adapts an arbitrary torch module to the `Model` interface."""

import copy
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from arena.contracts.errors import InputError, make_unknown_name_error
from arena.contracts.model import Edit, Model, Output

SUM_TOLERANCE = 0.02
"""The maximum deviation of a probability row's sum from 1, for rounding and half precision."""
_SAMPLE_ROW_COUNT = 16


def is_probability_matrix(values: Tensor) -> bool:
    """Return whether each row of `values` [n, classes] is a probability distribution.

    A single column only has to lie in [0, 1].
    """
    is_in_range = bool(((values >= 0) & (values <= 1 + SUM_TOLERANCE)).all())
    if values.shape[1] == 1:
        return is_in_range
    return is_in_range and bool(((values.sum(1) - 1).abs() <= SUM_TOLERANCE).all())


def to_logits(values: Tensor, kind: str) -> Tensor:
    """Convert `values`, whose `kind` is "logits" or "probs", to logits [n, classes].

    A single column is the score of class 1 in a binary task, and is expanded to two columns.
    """
    is_single_column = values.shape[1] == 1
    if kind == "logits":
        return torch.cat([-values, values], 1) / 2 if is_single_column else values
    probs = torch.cat([1 - values, values], 1) if is_single_column else values
    return probs.float().clamp_min(1e-30).log()


class _ScoreSource(NamedTuple):
    """The `key` of the class scores among a module's outputs, and their `kind`."""

    key: int | str | None
    kind: str


class Wrapped(Model):
    """A `Model` that delegates to an arbitrary torch module.

    Args:
        module: The module to run.
        layer: The name of the submodule whose output is the embedding. With `None` the embedding
            has no columns.
        returns: Whether `module` returns "logits" or "probs" in eval mode. With `None` the logits
            have no columns.
        output: The index or field name of the class scores, if `module` returns several values.
            By default the field `logits`, or else the only tensor with the shape of class scores.
        class_count: The number of classes, if known. It narrows that shape.
    """

    supports_channels_last = False

    def __init__(
        self,
        module: nn.Module,
        *,
        layer: str | None = None,
        returns: Literal["logits", "probs"] | None = None,
        output: int | str | None = None,
        class_count: int | None = None,
    ) -> None:
        super().__init__()
        layers = {name: submodule for name, submodule in module.named_modules() if name}
        if layer is not None and layer not in layers:
            raise make_unknown_name_error(f"layer of {type(module).__name__}:", layer, list(layers))
        if layer is not None and isinstance(layers[layer], torch.jit.ScriptModule):
            raise InputError(
                f"The layer '{layer}' is compiled by TorchScript, which does not expose its "
                "output. Use the Python module, without torch.jit.script, trace or load."
            )
        if returns not in ("logits", "probs", None):
            raise make_unknown_name_error("value of `returns`:", str(returns), ("logits", "probs"))
        self.module, self.layer, self.returns = module, layer, returns
        self.output, self.class_count = output, class_count
        self.training = module.training
        self._train_source: _ScoreSource | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # torch cannot copy a non-leaf tensor, such as the `weight` of `nn.utils.weight_norm`.
        for submodule in self.modules():
            for value in vars(submodule).values():
                if isinstance(value, Tensor) and not value.is_leaf:
                    memo[id(value)] = value.detach().clone()
        clone = memo[id(self)] = object.__new__(type(self))
        vars(clone).update(copy.deepcopy(vars(self), memo))
        for weight in clone.parameters():
            if not weight.is_leaf:  # TorchScript copies a weight with a differentiable `clone`.
                weight.detach_().requires_grad_()
        return clone

    def forward(self, inputs: Any, edit: Edit | None = None) -> Output:
        if isinstance(inputs, Tensor) and len(inputs) == 1:
            # `squeeze()` in the module would remove the batch dimension of a single row.
            def edit_first_row(embedding: Tensor) -> Tensor:
                return embedding if edit is None else edit(embedding[:1]).repeat(2, 1)

            pair = Wrapped.forward(self, torch.cat([inputs, inputs]), edit_first_row)
            return Output(pair.embedding[:1], pair.logits[:1])
        embedding, output = self._run_module(inputs, edit)
        if embedding is None:
            embedding = torch.empty(len(inputs), 0, device=inputs.device)
        if self.returns is None:
            return Output(embedding, embedding[:, :0])
        source = _ScoreSource(self.output, self.returns)
        if self.training and self._train_source is not None:
            source = self._train_source
        scores = self._select_scores(output, len(inputs), source.key)
        return Output(embedding, to_logits(scores, source.kind))

    def call_module(self, inputs: Any) -> Any:
        """Return the raw output of `module`. A subclass may override this to preprocess inputs."""
        if isinstance(inputs, Tensor):
            # The module may modify its inputs in place, and `view` fails on channels-last ones.
            inputs = inputs.clone(memory_format=torch.contiguous_format)
        return self.module(inputs)

    def prepare_training(self, inputs: Any) -> None:
        """Find which train-mode output is the class scores, and whether it is logits or probs.

        In train mode a module may add auxiliary outputs, or omit its softmax.
        """
        if self.returns is None or self._train_source is not None:
            return
        # The copy protects the batch statistics.
        clone, inputs = copy.deepcopy(self), inputs[:_SAMPLE_ROW_COUNT]
        if len(inputs) == 1:
            inputs = inputs[torch.zeros(2, dtype=torch.int64, device=inputs.device)]
        gpus = [inputs.device] if inputs.device.type == "cuda" else []
        with torch.random.fork_rng(devices=gpus):
            key = clone._find_train_output_key(inputs)
            scores = torch.cat(clone.train()._compute_clean_and_perturbed_scores(inputs, key))
        is_probs = is_probability_matrix(scores[scores.isfinite().all(1)])
        if scores.shape[1] == 1:
            # A single logit may lie in [0, 1] by chance.
            is_probs = is_probs and self.returns == "probs"
        self._train_source = _ScoreSource(key, "probs" if is_probs else "logits")

    def validate_outputs(self, inputs: Any) -> None:
        """Raise `InputError` unless the output on `inputs` is consistent with `layer`, `returns`.

        The module must be in eval mode.
        """
        if self.returns is None:
            return
        if isinstance(inputs, Tensor) and len(inputs) == 1:
            inputs = torch.cat([inputs, inputs])
        clean, perturbed = self._compute_clean_and_perturbed_scores(inputs, self.output)
        module_name = type(self.module).__name__
        if not clean.isfinite().all():
            raise InputError(f"{module_name} returns NaN or infinite values.")
        if self.layer is not None and torch.equal(clean, perturbed):
            raise InputError(
                f"The output of {module_name} does not depend on its layer '{self.layer}'."
            )
        scores = torch.cat([clean, perturbed[perturbed.isfinite().all(1)]])
        if self.returns == "probs" and not is_probability_matrix(scores):
            raise InputError(
                f"{module_name} is declared to return probabilities, but its outputs are outside "
                "[0, 1] or do not sum to 1. For logits or log-probabilities, set returns=logits."
            )
        if self.returns == "logits" and is_probability_matrix(scores):
            raise InputError(
                f"{module_name} is declared to return logits, but it returns probabilities, as "
                "from a softmax or sigmoid. Set returns=probs."
            )

    @torch.no_grad()
    def _compute_clean_and_perturbed_scores(
        self, inputs: Any, key: int | str | None
    ) -> list[Tensor]:
        """Return the scores of `inputs`, and the scores when large noise replaces the embedding.

        A single logit may lie in [0, 1] by chance in the first, but hardly in the second.
        """
        rng = torch.Generator(inputs.device).manual_seed(0)

        def replace_with_noise(embedding: Tensor) -> Tensor:
            noise = torch.randn(embedding.shape, generator=rng, device=rng.device)
            return noise * 100 * (1 + embedding.abs().max())

        return [
            self._select_scores(self._run_module(inputs, edit)[1], len(inputs), key)
            for edit in (None, replace_with_noise)
        ]

    @torch.enable_grad()
    def _find_train_output_key(self, inputs: Any) -> int | str | None:
        """Return the first train-mode output that shares the most weights with the eval scores."""
        train_output = self.train().call_module(inputs)
        candidates = self._find_candidates(train_output, len(inputs))
        if self.output is not None or len(candidates) < 2:
            return self.output
        train_weights = {key: find_used_weights(self, scores) for key, scores in candidates.items()}
        eval_weights = find_used_weights(self, self.eval()(inputs).logits)
        return max(candidates, key=lambda key: len(train_weights[key] & eval_weights))

    def _run_module(self, inputs: Any, edit: Edit | None) -> tuple[Tensor | None, Any]:
        """Return the embedding after `edit` (`None` without `layer`) and the module's output."""
        if self.layer is None:
            return None, self.call_module(inputs)
        embeddings: list[Tensor] = []

        def capture_embedding(_layer: nn.Module, _args: Any, output: Any) -> Tensor:
            if not isinstance(output, Tensor) or output.shape[:1] != (len(inputs),):
                raise InputError(
                    f"The layer '{self.layer}' must return a tensor with one row for each of the "
                    f"{len(inputs)} inputs, got {_describe_output(output)}."
                )
            embedding = output.reshape(len(output), -1)
            embeddings.append(embedding if edit is None else edit(embedding))
            # Return a copy: an in-place activation after the layer would modify the embedding.
            return embeddings[-1].reshape(output.shape).to(output.dtype, copy=True)

        with self.module.get_submodule(self.layer).register_forward_hook(capture_embedding):
            output = self.call_module(inputs)
        if len(embeddings) != 1:
            raise InputError(
                f"The layer '{self.layer}' runs {len(embeddings)} times in a forward pass. "
                "Set `layer` to a submodule that runs exactly once."
            )
        return embeddings[0], output

    def _find_candidates(self, output: Any, row_count: int) -> dict[int | str, Tensor]:
        """Return the tensors in the module's `output` that could be the class scores."""
        fields = _get_output_fields(output)
        for name in (self.returns, "logits"):
            if name is not None and isinstance(fields.get(name), Tensor):
                return {name: fields[name]}
        candidates = {
            key: value for key, value in fields.items() if _is_score_matrix(value, row_count)
        }
        widths = {key: value.numel() // row_count for key, value in candidates.items()}
        valid_widths = (1, 2) if self.class_count == 2 else (self.class_count,)
        matching = {key: candidates[key] for key in candidates if widths[key] in valid_widths}
        return matching or candidates

    def _select_scores(self, output: Any, row_count: int, key: int | str | None) -> Tensor:
        """Return the class scores in the module's `output`, as [row_count, columns]."""
        module_name, scores = type(self.module).__name__, output
        if not isinstance(output, Tensor) and key is not None:
            fields = _get_output_fields(output)
            if key not in fields and not (isinstance(key, int) and 0 <= key < len(fields)):
                raise InputError(f"{module_name} has no output={key}; it returns {list(fields)}.")
            scores = fields[key] if key in fields else list(fields.values())[int(key)]
        elif not isinstance(output, Tensor):
            candidates = self._find_candidates(output, row_count)
            if len(candidates) > 1:
                raise InputError(
                    f"{module_name} returns several tensors that could be its class scores. "
                    f"Set `output` to one of {list(candidates)}."
                )
            scores = next(iter(candidates.values()), output)
        if not _is_score_matrix(scores, row_count):
            raise InputError(
                f"{module_name} must return a floating-point tensor of shape "
                f"[{row_count}, classes], got {_describe_output(scores)}."
            )
        return scores.reshape(row_count, -1)


def find_used_weights(model: nn.Module, values: Tensor) -> set[str]:
    """Return the names of the trainable parameters of `model` that `values` has a gradient for."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if not (weights and values.requires_grad):
        return set()
    gradients = torch.autograd.grad(
        values.sum(), [*weights.values()], retain_graph=True, allow_unused=True
    )
    return {name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None}


def _get_output_fields(output: Any) -> dict[Any, Any]:
    """Return the parts of a mapping, named tuple or object by name, and of a sequence by index."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    if isinstance(output, Tensor):
        return {}
    fields = dict(getattr(output, "__dict__", {}))
    return fields | {"logits": output.logits} if hasattr(output, "logits") else fields


def _is_score_matrix(value: Any, row_count: int) -> bool:
    """Return whether `value` is [row_count] or [row_count, columns], squeezed if it has one row."""
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    if row_count == 1 and value.ndim < 2:
        return True
    return value.shape[:1] == (row_count,) and value.shape[2:].numel() == 1


def _describe_output(output: Any) -> str:
    """Return the dtype and shape of a tensor, or the type name of any other value."""
    if isinstance(output, Tensor):
        return f"{output.dtype} of shape {list(output.shape)}"
    return type(output).__name__
