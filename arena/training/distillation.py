"""The distillation loss."""

from torch import Tensor
from torch.nn import functional as F

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.model import Output


def imitation_loss(
    output: Output, target: Answer, *, temperature: float = 1.0, kl: float = 1.0, mse: float = 1.0
) -> Tensor:
    """Return the distillation loss of `output` against the fields present in `target`.

    `kl` weights T² KL(target ‖ output) with T = `temperature`, or the cross-entropy if `target`
    has labels but no probabilities. `mse` weights the mean squared error between the embeddings,
    which must have equal widths.
    """
    logits = output.logits.float()
    loss = logits.new_zeros(())
    if Access.PROBS in target.fields:
        target_logits = target.probs.clamp_min(1e-30).log()
        if temperature != 1:
            logits, target_logits = logits / temperature, target_logits / temperature
        log_probs, target_log_probs = logits.log_softmax(1), target_logits.log_softmax(1)
        divergence = F.kl_div(log_probs, target_log_probs, reduction="sum", log_target=True)
        loss = kl * temperature**2 / len(logits) * divergence
    elif Access.LABEL in target.fields:
        loss = kl * F.cross_entropy(logits, target.label)
    if Access.EMBEDDING in target.fields:
        loss = loss + mse * F.mse_loss(output.embedding.float(), target.embedding)
    return loss
