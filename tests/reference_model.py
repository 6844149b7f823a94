"""Ada-LSTM's equations for one image, unbatched and in float64, independent of the library's code.

A step's fields use the paper's symbols, with 1 and 2 for the two LSTMs: input x, candidate z, input
gate i, forget gate f, cell state m and hidden state h.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

START_ID, END_ID, UNKNOWN_ID = range(3)


def compute_sigmoid(values):
    return 1 / (1 + np.exp(-values))


def compute_log_softmax(values):
    shifted = values - values.max()
    return shifted - np.log(np.exp(shifted).sum())


def keep_value(*arguments):
    """Return the last argument, as a probe that changes nothing."""
    return arguments[-1]


class ReferenceAdaLSTM:
    """The weights of `model`, applied to the `features` [V, feature_dim] of one image."""

    def __init__(self, model, features):
        weights = {name: value.double().numpy() for name, value in model.state_dict().items()}
        self.weights = weights
        self.hidden_dim = len(weights["project.bias"])
        centered = features.double().numpy() - weights["standardise.mean"]
        self.features = centered / weights["standardise.scale"]
        self.projected = self.features @ weights["project.weight"].T + weights["project.bias"]
        self.set_regions(np.maximum(self.projected, 0))
        # The first LSTM's weights as one matrix, over [h2; image vector; word; h1].
        from_h2, from_h1 = np.hsplit(weights["from_state.weight"], 2)
        self.first_weight = np.hstack(
            [from_h2, weights["from_image.weight"], weights["from_word.weight"], from_h1]
        )
        zeros = np.zeros(self.hidden_dim)
        self.initial_state = SimpleNamespace(h1=zeros, m1=zeros, h2=zeros, m2=zeros)

    def set_regions(self, regions):
        """Replace the latent VF [V, H], and return `self`."""
        self.regions = regions
        self.region_mean = regions.mean(0)
        self.pooled = self.weights["pool.weight"] @ self.region_mean + self.weights["pool.bias"]
        return self

    def run_step(self, previous, token_id, probe=keep_value):
        """Return one step's activations. `probe(name, value)` replaces each per-step latent."""
        weights = self.weights
        step = SimpleNamespace(previous=previous)

        word = probe("WE", weights["embedding.weight"][token_id])
        step.x1 = np.concatenate([previous.h2, np.maximum(self.pooled, 0), word, previous.h1])
        *gates, step.z1 = np.split(self.first_weight @ step.x1 + weights["from_image.bias"], 5)
        step.i1, step.f1, output_gate, sentinel_gate = map(compute_sigmoid, gates)
        step.m1 = step.f1 * previous.m1 + step.i1 * np.tanh(step.z1)
        step.sentinel = sentinel_gate * np.tanh(step.m1)
        step.h1 = probe("HT", output_gate * np.tanh(step.m1))

        keys = [weights["region_key.weight"] @ region for region in self.regions]
        keys.append(weights["sentinel_key.weight"] @ step.sentinel)
        query = weights["query.weight"] @ step.h1
        scores = np.array([weights["energy"] @ np.tanh(key + query) for key in keys])
        *step.alpha, step.beta = np.exp(compute_log_softmax(scores))
        step.context = probe("CT", np.array(step.alpha) @ self.regions + step.beta * step.sentinel)

        step.x2 = np.concatenate([step.context, step.h1, previous.h2])
        *gates, step.z2 = np.split(weights["second.weight"] @ step.x2 + weights["second.bias"], 4)
        step.i2, step.f2, output_gate = map(compute_sigmoid, gates)
        step.m2 = step.f2 * previous.m2 + step.i2 * np.tanh(step.z2)
        step.h2 = output_gate * np.tanh(step.m2)

        step.logits = weights["output.weight"] @ (step.context + step.h2) + weights["output.bias"]
        step.log_probabilities = compute_log_softmax(step.logits)
        return step

    def run_steps(self, token_ids):
        """Return the teacher-forced step that predicts each of `token_ids`."""
        steps = [self.initial_state]
        for input_id in [START_ID, *token_ids[:-1]]:
            steps.append(self.run_step(steps[-1], input_id))
        return steps[1:]

    def score_tokens(self, token_ids):
        """Return the teacher-forced log-probability of each of `token_ids`."""
        pairs = zip(self.run_steps(token_ids), token_ids, strict=True)
        return np.array([step.log_probabilities[token_id] for step, token_id in pairs])

    def search_beams(self, beam_count, max_words, probe=keep_value):
        """Return the best caption, its score, and each token's maximum log-probability.

        `probe(step_index, beam_index, name, value)` replaces each per-step latent.
        """
        active_beams = {0: (0.0, [START_ID], self.initial_state)}
        finished = []
        max_log_probabilities = -np.inf
        for step_index in range(max_words + 1):
            candidates = []
            for beam_index, (score, token_ids, previous) in active_beams.items():
                step = self.run_step(
                    previous, token_ids[-1], partial(probe, step_index, beam_index)
                )
                max_log_probabilities = np.maximum(max_log_probabilities, step.log_probabilities)
                allowed_ids = set(range(len(step.logits))) - {START_ID, UNKNOWN_ID}
                for next_id in [END_ID] if step_index == max_words else allowed_ids:
                    next_score = score + step.log_probabilities[next_id]
                    candidates.append((next_score, [*token_ids, next_id], step))
            candidates.sort(key=lambda candidate: -candidate[0])
            active_beams = {}
            for beam_index, (score, token_ids, step) in enumerate(candidates[:beam_count]):
                if token_ids[-1] == END_ID:
                    finished.append((score, token_ids[1:-1]))
                else:
                    active_beams[beam_index] = (score, token_ids, step)
            if finished and all(score <= max(finished)[0] for score, _, _ in active_beams.values()):
                break
        score, token_ids = max(finished)
        return token_ids, score, max_log_probabilities
