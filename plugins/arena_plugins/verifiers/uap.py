"""Fingerprinting by universal adversarial perturbations."""

from itertools import cycle, islice

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from arena import Access, Claim, InputError, Judge, Suspect, Verifier
from arena_plugins.common.adversarial import compute_universal_perturbation
from arena_plugins.common.citations.ownership import PENG_2022
from arena_plugins.common.sampling import sample_rows
from arena_plugins.verifiers._owner_models import extract_copy, extract_own_copies

VIEW_COUNT = 20
"""Number of fingerprints over which a suspect's similarity is averaged, as in the paper."""


def find_cluster_neighbours(
    features: Tensor, cluster_count: int, neighbour_count: int, seed: int
) -> Tensor:
    """Return the indices of the rows of `features` nearest to each k-means centre.

    The shape is [cluster_count, neighbour_count], or smaller if there are too few rows.
    """
    from sklearn.cluster import KMeans

    kmeans = KMeans(min(cluster_count, len(features.unique(dim=0))), n_init=1, random_state=seed)
    distances = torch.from_numpy(kmeans.fit_transform(features.cpu().numpy())).T
    indices = distances.topk(min(neighbour_count, len(features)), largest=False).indices
    return indices.to(features.device)


def contrastive_loss(codes: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al., NeurIPS 2020) of unit-norm `codes`."""
    is_diagonal = torch.eye(len(codes), dtype=torch.bool, device=codes.device)
    log_probs = (codes @ codes.T / temperature).masked_fill(is_diagonal, -1e30).log_softmax(1)
    is_positive = (groups[:, None] == groups) & ~is_diagonal
    return -((log_probs * is_positive).sum(1) / is_positive.sum(1)).mean()


def gather_views(outputs: Tensor, neighbour_indices: Tensor) -> Tensor:
    """Return fingerprints [..., views, d], each with one neighbour from every cluster.

    `outputs` is [..., 2, clusters, neighbours, classes]; `neighbour_indices` is [views, clusters].
    """
    cluster_indices = torch.arange(neighbour_indices.shape[1], device=neighbour_indices.device)
    return outputs[..., cluster_indices, neighbour_indices, :].transpose(-4, -3).flatten(-3)


class Uap(Verifier):
    """Whether the suspect reacts as the victim does to one adversarial change added to many images.

    A fingerprint is a model's probabilities at one point from each cluster of the training data,
    with and without the perturbation. The encoder learns to map those of the victim and of the
    owner's own extracted copies together, away from the reference models'. The score is the mean
    cosine between the codes of the suspect's fingerprints and of the victim's.

    Departures: the change is found by batched gradient steps, not image by image (DeepFool), and
    grows until it fools the victim. The network that compares reactions trains on a few copies of
    the victim, which are briefly trained, all with its backbone, and extracted without adversarial
    queries. Its negative examples include copies of independent models, and each is a separate
    class in the contrastive loss. Each cluster of the training data supplies 5 images, not 200,
    which limits a verification to 1,000 queries. The verdict comes from the calibrated test that
    every verifier uses, not from a test on 20 similarities.
    """

    name = "uap"
    citation = PENG_2022
    modalities = {"image"}
    needs_input_gradients = True
    access = {Access.PROBS}
    references = True
    fooling: float = Field(
        0.8, gt=0, le=1, description="Target fooling rate, as a fraction of the maximum."
    )
    steps: int = Field(25, ge=1, le=10_000, description="Steps at each bound of the perturbation.")
    clusters: int = Field(100, ge=1, le=1000, description="Number of points in one fingerprint.")
    neighbours: int = Field(5, ge=1, le=200, description="Candidate points in each cluster.")
    copies: int = Field(4, ge=1, le=64, description="Copies extracted to train the encoder.")
    decoys: int = Field(2, ge=0, le=64, description="Copies of reference models, as negatives.")
    effort: float = Field(0.6, gt=0, le=10, description="Scale factor of a copy's training steps.")
    encoder_steps: int = Field(150, ge=1, le=100_000, description="Training steps of the encoder.")

    def prepare(self, claim: Claim) -> Judge[Suspect]:
        references = [*claim.strangers, *claim.twins]
        if not references:
            raise InputError("`uap` requires reference models (strangers or twins), got 0.")
        model, rng = claim.deployment.model, claim.rng
        perturbation = compute_universal_perturbation(
            model, claim.data, self.fooling, self.steps, rng
        )
        pool = sample_rows(claim.data, 20 * self.clusters, rng).inputs
        indices = find_cluster_neighbours(
            model.predict(pool).logits, self.clusters, self.neighbours, claim.trainer.seed % 2**32
        )
        points, output_shape = pool[indices.flatten()], (2, *indices.shape, -1)

        def query_outputs(suspect: Suspect) -> Tensor:
            queries = torch.cat([points, (points + perturbation).clamp(0, 1)])
            return suspect.query(queries).probs.view(output_shape)

        copies = extract_own_copies(claim, self.copies, self.effort)
        # Without decoys, the encoder learns only whether a model was distilled.
        sources = islice(cycle(references), self.decoys)
        decoys = [
            extract_copy(claim, source.query(claim.verify.inputs), self.copies + index, self.effort)
            for index, source in enumerate(sources)
        ]
        trained = [Suspect(copy.answer, self.access) for copy in (*copies, *decoys)]
        train_outputs = torch.stack(
            [query_outputs(suspect) for suspect in (claim.victim, *trained, *references)]
        )
        encoder = self.train_encoder(train_outputs, 1 + len(copies), rng)
        neighbour_indices = torch.randint(
            indices.shape[1], (VIEW_COUNT, len(indices)), generator=rng, device=rng.device
        )
        victim_codes = encoder(gather_views(train_outputs[0], neighbour_indices))

        def score_suspect(suspect: Suspect) -> float:
            codes = encoder(gather_views(query_outputs(suspect), neighbour_indices))
            return float(F.cosine_similarity(codes, victim_codes).mean())

        return score_suspect

    @torch.enable_grad()
    def train_encoder(
        self, outputs: Tensor, positive_count: int, rng: torch.Generator
    ) -> nn.Module:
        """Train the encoder on `outputs` [models, 2, clusters, neighbours, classes].

        The first `positive_count` models form one contrastive class; each other model is its own.
        """
        model_count, _, cluster_count, neighbour_count, class_count = outputs.shape
        encoder = nn.Sequential(
            nn.Linear(2 * cluster_count * class_count, 64, device=outputs.device),
            nn.ReLU(),
            nn.Linear(64, 32, device=outputs.device),
        )
        for weight in encoder.parameters():
            nn.init.normal_(weight, std=weight.shape[-1] ** -0.5 / 2, generator=rng)
        optimizer = torch.optim.AdamW(encoder.parameters(), 1e-3, fused=True)
        groups = torch.arange(model_count, device=outputs.device).clamp_min(positive_count - 1)
        for _ in range(self.encoder_steps):
            neighbour_indices = torch.randint(
                neighbour_count, (8, cluster_count), generator=rng, device=rng.device
            )
            codes = F.normalize(encoder(gather_views(outputs, neighbour_indices).flatten(0, 1)))
            contrastive_loss(
                codes, groups.repeat_interleave(len(neighbour_indices)), 0.2
            ).backward()
            optimizer.step()
            optimizer.zero_grad()
        return encoder.requires_grad_(False)
