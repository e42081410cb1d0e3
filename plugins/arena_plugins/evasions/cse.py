"""Evasion of embedding watermarks by clustering, selection and elimination."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from arena import Access, Answer, Model, Thief, Transcript
from arena_plugins.common.citations.ownership import SHETTY_2024
from arena_plugins.common.clustering import assign_clusters
from arena_plugins.common.public_features import build_feature_model
from arena_plugins.common.sampling import sample_indices
from arena_plugins.evasions._embedding_transform import EmbeddingEvasion

SUSPICIOUS_PAIRS_PER_ROW = 0.025
MAX_SEARCHED_ROWS = 5000


def select_suspicious_rows(served: Tensor, public: Tensor, cluster_count: int) -> Tensor:
    """Return the rows in the pairs that are most similar in `served` relative to `public`.

    Both have rows of norm 1. Only pairs within a cluster of `served` are compared, by their ranks.
    """
    clusters = assign_clusters(served, cluster_count)
    first, second = (clusters[:, None] == clusters).triu(1).nonzero().T
    served_ranks, public_ranks = (
        (rows @ rows.T)[first, second].argsort().argsort() for rows in (served, public)
    )
    pair_count = min(math.ceil(SUSPICIOUS_PAIRS_PER_ROW * len(served)), len(first))
    pairs = (served_ranks - public_ranks).topk(pair_count).indices
    return torch.cat([first[pairs], second[pairs]]).unique()


class Cse(EmbeddingEvasion):
    """Remove a watermark's suspected directions from the served embeddings, and train a new copy.

    The directions are the leading ones of the inputs that the service finds much more alike than
    the thief's pretrained encoder does. Without an encoder, the inputs themselves are compared.

    Departures: at most 5,000 queries are searched. At most a tenth of the embedding's directions
    are removed, and each embedding keeps its norm. The copy also trains on any served
    probabilities.
    """

    name = "cse"
    citation = SHETTY_2024
    access = {Access.EMBEDDING}
    optional = {Access.LABEL, Access.PROBS}

    clusters: int = Field(default=20, ge=1, le=1024, description="Number of clusters.")
    directions: int = Field(default=50, ge=1, description="Number of directions to remove.")

    def evade(self, model: Model, transcript: Transcript, thief: Thief) -> Model:
        inputs, answer = transcript.inputs, transcript.answer
        fields = {field.value: answer.read(field) for field in answer.fields}
        fields["embedding"] = self.clean_embeddings(transcript, thief)
        return thief.trainer.imitate(inputs, Answer(**fields), mse=10)

    def clean_embeddings(self, transcript: Transcript, thief: Thief) -> Tensor:
        """Return the served embeddings without the suspicious directions."""
        embedding = transcript.answer.embedding
        sample = transcript[sample_indices(transcript, MAX_SEARCHED_ROWS, thief.rng)]
        public = build_feature_model(thief, sample.inputs).predict(sample.inputs).embedding
        served = F.normalize(sample.answer.embedding)
        rows = select_suspicious_rows(served, F.normalize(public), self.clusters)
        direction_count = min(self.directions, math.ceil(embedding.shape[1] / 10))
        basis = torch.linalg.svd(served[rows], full_matrices=False).Vh[:direction_count]
        cleaned = embedding - embedding @ basis.T @ basis
        return F.normalize(cleaned) * embedding.norm(dim=1, keepdim=True)
