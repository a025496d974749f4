"""Trains the Tree-LSTM. The trial split alone picks the epoch; the test split is scored once."""

import copy
import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from raycap.metrics.tree_lstm.model import CLASSES, Tree, TreeLSTM
from raycap.metrics.tree_lstm.parsing import TreeMaker
from raycap.settings import SENTENCE_ENCODER
from raycap.workflows.train.sick import Pair

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    encoder: str = SENTENCE_ENCODER
    memory: int = 300
    hidden: int = 150
    dropout: float = 0.2
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    averaging: float = 0.99
    batch: int = 50
    epochs: int = 7
    seed: int = 0


def train(splits: Mapping[str, list[Pair]], settings: Settings) -> tuple[bytes, dict[str, float]]:
    """The weights as a safetensors file, and Pearson's r on each split but the training one."""
    sentences = list({text: None for pairs in splits.values() for p in pairs for text in p[:2]})
    log.info("Parsing %d sentences", len(sentences))
    trees = dict(zip(sentences, TreeMaker(settings.encoder)(sentences), strict=True))
    model = fit(splits["train"], splits["trial"], trees, settings)
    scores = {
        name: pearson(model, pairs, trees) for name, pairs in splits.items() if name != "train"
    }
    metadata = {"settings": json.dumps(asdict(settings)), "pearson": json.dumps(scores)}
    return save(model.state_dict(), metadata), scores


def fit(
    pairs: list[Pair], trial: list[Pair], trees: Mapping[str, Tree], settings: Settings
) -> TreeLSTM:
    torch.manual_seed(settings.seed)
    width = next(iter(trees.values())).vectors.shape[1]
    model = TreeLSTM(width, settings.memory, settings.hidden, settings.dropout)
    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(settings.averaging))
    optimizer = torch.optim.AdamW(
        model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    best, best_score = model, -np.inf
    for epoch in range(1, settings.epochs + 1):
        for indexes in torch.randperm(len(pairs)).split(settings.batch):
            batch = [pairs[index] for index in indexes]
            # A score of 3.6 is 0.4 of class 3 and 0.6 of class 4.
            scores = torch.tensor([pair.score for pair in batch])
            target = (1 - (scores[:, None] - torch.arange(1, CLASSES + 1)).abs()).clamp(min=0)
            optimizer.zero_grad()
            (-(target * model(*_encode(model, batch, trees))).sum(1).mean()).backward()
            optimizer.step()
            averaged.update_parameters(model)
        candidate = copy.deepcopy(model).eval()
        candidate.load_state_dict(averaged.module.state_dict())
        score = pearson(candidate, trial, trees)
        log.info("Epoch %d of %d: Pearson %.4f on the trial split", epoch, settings.epochs, score)
        if score > best_score:
            best, best_score = candidate, score
    return best


def _encode(model: TreeLSTM, pairs: list[Pair], trees: Mapping[str, Tree]) -> tuple[Tensor, ...]:
    sentences = [pair.first for pair in pairs] + [pair.second for pair in pairs]
    return model.encode([trees[text] for text in sentences]).chunk(2)


@torch.no_grad()
def pearson(model: TreeLSTM, pairs: list[Pair], trees: Mapping[str, Tree]) -> float:
    predicted = model.relatedness(*_encode(model, pairs, trees))
    return float(np.corrcoef(predicted, [pair.score for pair in pairs])[0, 1])
