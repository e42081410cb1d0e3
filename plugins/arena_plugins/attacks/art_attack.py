"""The adapter for the extraction attacks of the Adversarial Robustness Toolbox (ART)."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from arena import Access, Attack, InputError, Model, Oracle, Thief, iterate_batches
from arena_plugins.common.answers import to_probabilities
from arena_plugins.common.art_support.adapter import ArtAdapter
from arena_plugins.common.art_support.runtime import import_art, seed_global_generators

DEFAULT_LABEL_COUNT = 500
POOL_VALUES = 1 << 27
"""A pool with more values is sampled down to this size, or to the number of queries."""
MAX_VALUES = 1 << 30
"""The limit on the inputs that ART is given, which it holds in memory: 4 GiB as float32."""
_BATCH_NORM_TYPES = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class _LogitsModule(nn.Module):
    """Presents `model` as the module that ART's `PyTorchClassifier` trains."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.batch_norms = [item for item in model.modules() if isinstance(item, _BATCH_NORM_TYPES)]

    def forward(self, inputs: Tensor) -> Tensor:
        # One row has no batch statistics, and ART trains on single rows by default.
        frozen = [layer for layer in self.batch_norms if layer.training and len(inputs) == 1]
        for layer in frozen:
            layer.eval()
        logits = self.model(inputs).logits
        for layer in frozen:
            layer.train()
        return logits


class ArtAttack(Attack, ArtAdapter):
    """An extraction attack of the Adversarial Robustness Toolbox: `art-attack[method=CopycatCNN]`.

    ART selects the queries and trains the thief's backbone: by AdamW at a constant rate, without
    augmentation.

    Departures: ART's number of queries, `nb_stolen`, is at most the budget, and equals it by
    default. The default batch sizes and `nb_epochs` follow the thief's training recipe. With ART's
    adaptive sampling, a reward that is NaN counts as 0.
    """

    name = "art-attack"
    modalities = {"image", "table"}
    access = {Access.LABEL}
    optional = {Access.PROBS}
    art_module = "art.attacks.extraction"
    art_base = "art.attacks.attack.ExtractionAttack"
    adapted_defaults = frozenset({"nb_stolen", "nb_epochs", "batch_size_fit", "batch_size_query"})

    labels: int | None = Field(
        None,
        ge=1,
        description="Labelled inputs that replace the pool. Default: 500 if adaptive, else none.",
    )

    @classmethod
    def list_argument_defaults(cls, art_class: type) -> dict[str, Any]:
        """Omit the first parameter, which is the victim, and its names in ART's base classes."""
        _, *defaults = super().list_argument_defaults(art_class).items()
        return {name: value for name, value in defaults if name not in ("classifier", "estimator")}

    @classmethod
    def read_arguments(cls, instance: Any) -> dict[str, Any]:
        names = cls.list_argument_defaults(type(instance)).keys() - {"verbose"}
        if missing_names := sorted(name for name in names if not hasattr(instance, name)):
            raise ValueError(
                f"the instance has no attribute for its constructor's {', '.join(missing_names)}; "
                "pass its class and the arguments instead"
            )
        arguments = {name: getattr(instance, name) for name in names}
        if arguments.get("nb_stolen") == 1:  # ART's default, which means that it was not set.
            del arguments["nb_stolen"]
        return arguments

    def validate_method(self) -> None:
        unsupported_class = import_art(self.art_module).FunctionallyEquivalentExtraction
        if issubclass(self.method.art_class, unsupported_class):
            raise ValueError(
                "it needs the float64 logits of a ReLU network with one hidden layer, and a "
                "service returns at most float32 probabilities"
            )
        self._create_placeholder_instance()

    def _create_placeholder_instance(self) -> Any:
        """Return the ART attack on a constant victim, to validate and read its arguments."""
        victim = import_art("art.estimators.classification").BlackBoxClassifier(
            lambda inputs: np.full((len(inputs), 2), 0.5), (1, 8, 8), 2
        )
        return self.create_instance(victim, **dict.fromkeys(self.adapted_defaults, 1))

    def true_labels(self) -> int:
        if self.labels is not None:
            return self.labels
        strategy = getattr(self._create_placeholder_instance(), "sampling_strategy", None)
        return DEFAULT_LABEL_COUNT if strategy == "adaptive" else 0

    def steal(self, oracle: Oracle, thief: Thief) -> Model:
        query_count = min((self.model_extra or {}).get("nb_stolen", oracle.budget), oracle.budget)
        inputs, labels = self._select_pool(thief, query_count)
        if labels is None:
            query_count = min(query_count, len(inputs))
        model = thief.trainer.build(inputs)
        device, batch_size = thief.trainer.device, thief.trainer.recipe.batch_size
        steps_per_epoch = math.ceil(
            query_count / (self.model_extra or {}).get("batch_size_fit", batch_size)
        )
        array = np.concatenate([batch.numpy(force=True) for batch in iterate_batches(inputs)])
        # ART trains on the current CUDA device, and creates its CPU tensors without `device=`.
        current_gpu = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        with seed_global_generators(thief.rng), current_gpu, torch.device("cpu"):
            attack = self.create_instance(
                _wrap_oracle(oracle, thief, array.shape[1:]),
                nb_epochs=_count_epochs(thief, query_count, steps_per_epoch),
                batch_size_fit=batch_size,
                batch_size_query=batch_size,
                nb_stolen=query_count,
                verbose=False,
            )
            if hasattr(attack, "nb_stolen"):
                attack.nb_stolen = min(attack.nb_stolen, oracle.budget)
            if compute_reward := getattr(attack, "_reward", None):
                # KnockoffNets divides by the variance of a reward, which one-hot answers make 0.
                attack._reward = lambda *args: np.nan_to_num(compute_reward(*args), posinf=0)
            classifier = _wrap_model(model, thief, array.shape[1:])
            if attack.extract(array, labels, thieved_classifier=classifier) is not classifier:
                raise InputError(
                    f"{self.method.name}.extract must train and return `thieved_classifier`."
                )
        model.zero_grad()
        return model.eval()

    def _select_pool(
        self, thief: Thief, query_count: int
    ) -> tuple[Tensor, NDArray[np.int64] | None]:
        """Return the `x` and `y` of ART's `extract`."""
        row_size = math.prod(thief.pool.shape[1:])
        if labelled_count := len(thief.labelled):
            row_count = max(labelled_count, query_count)
        else:
            row_count = min(len(thief.pool), max(query_count, POOL_VALUES // row_size))
        if row_count * row_size > MAX_VALUES:
            raise InputError(
                f"ART holds its inputs in memory: {row_count:,} inputs of {row_size:,} values "
                f"exceed the limit of {MAX_VALUES:,} values. Lower the budget or nb_stolen."
            )
        if not labelled_count:
            return thief.draw(row_count), None
        labels = thief.labelled.labels.numpy(force=True).copy()
        if issubclass(self.method.art_class, import_art(self.art_module).KnockoffNets):
            # Its actions are 0 to the number of distinct labels, and each must have an input.
            labels = np.unique(labels, return_inverse=True)[1]
        return thief.labelled.inputs, labels


def _count_epochs(thief: Thief, query_count: int, steps_per_epoch: int) -> int:
    """Return the number of epochs with at least the steps and the epochs of the thief's recipe."""
    trainer = thief.trainer
    step_count = trainer.steps(query_count)
    return max(math.ceil(step_count / steps_per_epoch), math.ceil(trainer.recipe.epochs))


def _wrap_oracle(oracle: Oracle, thief: Thief, input_shape: tuple[int, ...]) -> Any:
    """Return an ART classifier that predicts by querying `oracle`. Labels become one-hot rows."""
    class_count = thief.modality.classes

    def predict_probabilities(inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        queries = torch.tensor(inputs, dtype=torch.float32, device=thief.trainer.device)
        return to_probabilities(oracle.query(queries), class_count).numpy(force=True)

    classifiers = import_art("art.estimators.classification")
    return classifiers.BlackBoxClassifier(predict_probabilities, input_shape, class_count)


def _wrap_model(model: Model, thief: Thief, input_shape: tuple[int, ...]) -> Any:
    """Return an ART classifier whose `fit` trains `model` in place."""
    recipe = thief.trainer.recipe
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return import_art("art.estimators.classification").PyTorchClassifier(
        _LogitsModule(model),
        nn.CrossEntropyLoss(),
        input_shape,
        thief.modality.classes,
        torch.optim.AdamW(parameters, recipe.lr, weight_decay=recipe.weight_decay, fused=True),
        device_type="gpu" if thief.trainer.device.type == "cuda" else "cpu",
    )
