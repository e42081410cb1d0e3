"""The baselines that `speed.py` times, written idiomatically for each library."""

import copy
from pathlib import Path

import numpy as np
import torch
from _timing import time_call
from art.attacks.extraction import CopycatCNN, KnockoffNets
from art.estimators.classification import PyTorchClassifier
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from arena import Inputs, Model, Split
from arena_plugins.modalities.images import to_pixels


class SingleRowBatchNorm(nn.BatchNorm1d):
    """Uses running statistics for batches of one row, on which ART's adaptive attack trains."""

    def forward(self, x: Tensor) -> Tensor:
        norm_arguments = self.running_mean, self.running_var, self.weight, self.bias
        return super().forward(x) if len(x) > 1 else F.batch_norm(x, *norm_arguments)


def to_standard_layers(model: Model) -> nn.Sequential:
    """Copy the `small-cnn` `model` to standard torch layers in the default memory format."""
    (stem, *trunk), linear, norm, relu = copy.deepcopy(model.body)
    conv = nn.Conv2d(3, len(stem.bias), 2, stem.stride).requires_grad_(False)
    conv.load_state_dict(stem.state_dict())
    for block in trunk[:-1]:
        block[1] = nn.MaxPool2d(2)
    single_row_norm = SingleRowBatchNorm(norm.num_features)
    single_row_norm.load_state_dict(norm.state_dict())
    layers = conv, nn.ReLU(), *trunk, linear, single_row_norm, relu, copy.deepcopy(model.head)
    return nn.Sequential(*layers).to(memory_format=torch.contiguous_format)


def make_art_classifier(
    network: nn.Module, input_shape: tuple[int, ...], class_count: int
) -> PyTorchClassifier:
    """Wrap `network` for ART, with Adam at a constant rate of 1e-3, on ART's default device."""
    optimizer = torch.optim.Adam(
        [parameter for parameter in network.parameters() if parameter.requires_grad], 1e-3
    )
    loss = nn.CrossEntropyLoss()
    classifier = PyTorchClassifier(network, loss, tuple(input_shape), class_count, optimizer)
    # Otherwise ART reduces the victim's probabilities to labels.
    classifier._reduce_labels = False
    return classifier


class AdaptiveKnockoff(KnockoffNets):
    """Copies each sample: ART's view retains a copy of its whole class, gigabytes in total."""

    @staticmethod
    def _sample_data(x: np.ndarray, y: np.ndarray, action: int) -> np.ndarray:
        return KnockoffNets._sample_data(x, y, action).copy()


def run_art_attack(
    name: str,
    victim: PyTorchClassifier,
    initial_copy: PyTorchClassifier,
    pool: Split,
    budget: int,
    **fit_options: int,
) -> PyTorchClassifier:
    """Run ART's attack `name`: `knockoff`, `copycat` or `knockoff-adaptive`."""
    training_options = {
        "batch_size_fit": fit_options["batch_size"],
        "nb_epochs": fit_options["epochs"],
    }
    attack_options = {"batch_size_query": 128, "nb_stolen": budget, **training_options}
    inputs, labels = pool.inputs.numpy(), None
    if name == "copycat":
        attack = CopycatCNN(victim, **attack_options)
    elif name == "knockoff":
        attack = KnockoffNets(victim, use_probability=True, verbose=False, **attack_options)
    else:
        attack = AdaptiveKnockoff(
            victim, sampling_strategy="adaptive", verbose=False, **attack_options
        )
        labels = pool.labels.numpy()
    return attack.extract(inputs, labels, thieved_classifier=initial_copy)


class AugmentedDataset(Dataset):
    """Images stored as uint8 and transformed individually, as in torchvision's CIFAR10."""

    def __init__(self, data: Split, shift: int) -> None:
        self.pixels = to_pixels(data.inputs).permute(0, 2, 3, 1).contiguous().numpy()
        self.labels = data.labels.tolist()
        crop = transforms.RandomCrop(32, shift, padding_mode="reflect")
        transform_steps = [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        self.transform = transforms.Compose(transform_steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def train_dataloader_epoch(network: nn.Module, data: AugmentedDataset, batch_size: int) -> None:
    optimizer = torch.optim.AdamW(
        [parameter for parameter in network.parameters() if parameter.requires_grad]
    )
    for images, labels in DataLoader(data, batch_size, shuffle=True, drop_last=True):
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()


def compute_prada_distances(points: np.ndarray) -> np.ndarray:
    """Return PRADA's distances for the `points` of one class, computed one query at a time."""
    members, member_distances, distances, threshold = np.empty_like(points), [0.0], [], 0.0
    members[0] = points[0]
    for point in points[1:]:
        distances.append(
            float(np.linalg.norm(members[: len(member_distances)] - point, axis=1).min())
        )
        if distances[-1] > threshold:
            members[len(member_distances)] = point
            member_distances.append(distances[-1])
            threshold = max(threshold, np.mean(member_distances) - np.std(member_distances))
    return np.array(distances)


def encode_texts_plainly(directory: Path, texts: Inputs, size: None) -> tuple[float, Tensor]:
    """Return the seconds and the result of a loop over batches, as on MiniLM's model card."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = (cls.from_pretrained(directory) for cls in (AutoTokenizer, AutoModel))

    def encode_batch(strings: list[str]) -> Tensor:
        tokens = tokenizer(strings, padding=True, truncation=True, return_tensors="pt")
        mask = tokens["attention_mask"][:, :, None]
        return F.normalize((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))

    strings = list(texts.strings)
    encode_batch(strings[:2])
    batches = [strings[start : start + 32] for start in range(0, len(strings), 32)]
    return time_call(lambda: torch.cat(list(map(encode_batch, batches))))


def encode_images_plainly(directory: Path, images: Tensor, size: int) -> tuple[float, Tensor]:
    """Return the seconds and the result of a loop over batches with timm's model and transform."""
    import timm

    model = timm.create_model(f"local-dir:{directory}", pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)}
    transform = timm.data.create_transform(**config)
    model(transform(images[:2]))
    return time_call(lambda: torch.cat([model(transform(batch)) for batch in images.split(32)]))
