"""BU-LRP: propagate each word's logit back to the regions and to the preceding words.

The propagation rules belong to the model family. See `Captioner.propagate_relevance`.
"""

import torch
from torch.nn import functional as F

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.settings import LrpConfig


def explain(batch: Batch, lrp: LrpConfig) -> Explanation:
    """Sum the model's token-level relevance over each word's tokens.

    For each word, the regions, the preceding words and the detail `absorbed` sum to its `logit`.
    """
    relevance = batch.model.propagate_relevance(batch.inputs, batch.tokens, lrp.epsilon)
    token_details = torch.stack([relevance.logits, relevance.absorbed], 2)
    logit, absorbed = batch.sum_by_word(token_details).unbind(2)

    # The input of step 0 is the start token, and the input of step t + 1 is caption token t.
    input_relevance = batch.sum_by_word(relevance.input_tokens)  # [B, W, T]
    start_relevance = input_relevance[..., :1]
    token_relevance = F.pad(input_relevance[..., 1:], (0, 1))
    word_relevance = batch.sum_by_word(token_relevance.mT).mT  # [B, W, W]
    return Explanation(
        relevance=batch.sum_by_word(relevance.regions),
        details={"logit": logit, "absorbed": absorbed},
        preceding=torch.cat([start_relevance, word_relevance], 2),
    )
