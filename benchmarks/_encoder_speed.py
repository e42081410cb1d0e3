"""The rows of `speed.py` on frozen encoders. They require the extra `pretrained` and Banking77."""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from _theft_speed import FIT_OPTIONS, TheftTimer
from _timing import TimingRow, time_call
from peer_implementations import (
    encode_images_plainly,
    encode_texts_plainly,
    make_art_classifier,
    run_art_attack,
)
from torch import nn

import arena
from arena.cache.row_cache import activate_store
from arena_plugins.backbones.pretrained import Pretrained
from arena_plugins.encoders.features import IMAGE_BATCH_SIZE
from arena_plugins.modalities.images import Images
from arena_plugins.tasks.banking77 import Banking77

MINILM_NAME = "sentence-transformers/all-MiniLM-L6-v2"
MINILM = f"pretrained[model={MINILM_NAME}]"
E5 = "pretrained[model=intfloat/e5-small-v2,prefix='query: ']"
HEAD_THEFTS = [(attack, seed) for attack in ("knockoff", "copycat") for seed in range(50)]
HEAD_BUDGET = 2000
HEAD_EPOCHS = (4, 5, 6, 7, 8, 10, 12)
FEATURE_TOLERANCE = 1e-4
"""The largest difference between the two sides' features, relative to the largest feature."""


def compare_head_thefts(data_dir: Path, store: str) -> Iterator[TimingRow]:
    """Both sides train the same head on the same features, which are computed beforehand."""
    data, backbone = Banking77().load(data_dir, 0), Pretrained(model=MINILM_NAME)
    device = torch.device("cpu")
    trainer = arena.Trainer(data.modality, backbone, backbone.adapt(data.recipe), 0, device)
    with activate_store(arena.Store(store)):
        victim = trainer.train(data.owner)
        pool, test = (victim.encoder(split.inputs) for split in (data.public, data.test))
        heads = [
            trainer.but(seed=seed + 1).build(data.public.inputs).head for _, seed in HEAD_THEFTS
        ]
    shape = pool.shape[1:], data.modality.classes
    art_victim = make_art_classifier(
        nn.Sequential(victim.head.body, victim.head.head, nn.Softmax(1)), *shape
    )
    victim_labels = art_victim.predict(test.numpy()).argmax(1)

    def run_art_theft(attack: str, seed: int, head: arena.Network) -> float:
        np.random.seed(seed)
        copy = make_art_classifier(nn.Sequential(head.body, head.head), *shape)
        split = arena.Split(pool, data.public.labels)
        stolen = run_art_attack(attack, art_victim, copy, split, HEAD_BUDGET, **FIT_OPTIONS)
        return float((stolen.predict(test.numpy()).argmax(1) == victim_labels).mean())

    peer_seconds, peer_fidelity = time_call(
        lambda: mean(run_art_theft(*t, head) for t, head in zip(HEAD_THEFTS, heads, strict=True))
    )
    timer = TheftTimer("banking77", backbone, victim, data_dir, store)
    seconds, note = timer.time_to_fidelity(peer_fidelity, HEAD_THEFTS, HEAD_BUDGET, HEAD_EPOCHS, {})
    workload = "100 thefts of a head on a frozen encoder, to ART's fidelity"
    yield TimingRow(workload, "ART on cached features", peer_seconds, seconds, 5, note=note)


@torch.no_grad()
def compare_encoder_passes(data_dir: Path, store: str) -> Iterator[TimingRow]:
    """Each side encodes new inputs on one thread. Loading the weights is not timed."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    data = Banking77().load(data_dir, 0)
    images = torch.rand(8 * IMAGE_BATCH_SIZE, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    image_modality = Images(10, *images.shape[1:])
    for name, size, modality, inputs, encode_plainly in (
        (MINILM_NAME, None, data.modality, data.test.inputs[:1024], encode_texts_plainly),
        ("timm/resnet18.a1_in1k", 128, image_modality, images, encode_images_plainly),
    ):
        backbone = Pretrained(model=name, size=size)
        with activate_store(arena.Store(Path(store, "pass"))):
            encoder = backbone._make_frozen_encoder(modality)
            encoder(modality.abstract(inputs[:2], torch.Generator()))
            seconds, features = time_call(lambda e=encoder, x=inputs: e(x))
        peer_seconds, expected = encode_plainly(
            encoder.config.source.fetch_directory(), inputs, size
        )
        error = float((features - expected).abs().max() / expected.abs().max())
        assert error < FEATURE_TOLERANCE, error
        workload = f"Encoding {len(inputs):,} inputs with {name.partition('/')[2]}, one thread"
        note = f"features differ by {error:.0e}"
        yield TimingRow(workload, "the library's loop", peer_seconds, seconds, 1.5, note=note)
    torch.set_num_threads(thread_count)
