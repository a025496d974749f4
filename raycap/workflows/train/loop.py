"""One worker's training loop. The workers of a process group share each batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, distributed, nn

from raycap import storage
from raycap.captioners.decoding.search import Beams, Stop, decode
from raycap.captioners.small.design import END
from raycap.captioners.small.network import Network, Packed, Rows
from raycap.captioners.small.trained import read_weights
from raycap.errors import RaycapError
from raycap.nn.devices import use_threads
from raycap.nn.products import fast_dtype
from raycap.seeding import generator
from raycap.settings import CaptionSettings
from raycap.workflows.train.feature_store import FeatureStore
from raycap.workflows.train.train_config import EVALUATION_BEAMS, Sample, TrainConfig, TrainResult

SMOOTHING, WEIGHT_DECAY, WARM_UP_STEPS = 0.1, 0.1, 100
SENTENCES_IN_A_ROW, BATCHES_SORTED_TOGETHER = 5, 16
EVALUATION_BATCH = 64


def train(
    config: TrainConfig, device: str, threads: int, on_epoch: Callable[[dict[str, Any]], None]
) -> TrainResult:
    use_threads(threads)
    trainer = _Trainer(config, device)
    while not trainer.is_done():
        entry = trainer.epoch()
        if trainer.rank == 0:
            on_epoch(entry)
    trainer.network.load_state_dict(trainer.best)
    return TrainResult(save(trainer.best), trainer.history, trainer.captions())


class _Trainer:
    def __init__(self, config: TrainConfig, device: str) -> None:
        self._config, self._device, self._dtype = config, device, fast_dtype(device)
        self.rank, self._workers = 0, 1
        torch.manual_seed(config.seed)
        self.network = Network(config.design).to(device)
        if config.start:
            self._start_from(read_weights(config.start))
        self._learner: nn.Module = self.network
        if distributed.is_initialized():
            self.rank, self._workers = distributed.get_rank(), distributed.get_world_size()
            self._learner = nn.parallel.DistributedDataParallel(
                self.network, find_unused_parameters=True
            )
        weights = list(self.network.parameters())
        groups = [
            {
                "params": [w for w in weights if (w.ndim > 1) == decays],
                "weight_decay": WEIGHT_DECAY * decays,
            }
            for decays in (True, False)
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Tensor] = {}
        self._resume()
        samples = [*self._own(config.train), *self._own(config.validation)]
        keys = [key for sample in samples for key in sample.keys] + self._own(config.shown)
        self._features = FeatureStore(config.features, keys, config.design, device)

    def is_done(self) -> bool:
        losses = self._validation_losses()
        stalled = bool(losses) and len(losses) - 1 - np.argmin(losses) >= self._config.patience
        return bool(stalled) or len(losses) == self._config.epochs

    def epoch(self) -> dict[str, Any]:
        """Over the text corpus until that stage is done, and then over the images."""
        config, done = self._config, len(self.history)
        random = generator(config.seed, "epoch", done, self.rank)
        torch.manual_seed(int(random.integers(1 << 62)))
        entry: dict[str, Any]
        if done < config.corpus_epochs:
            order = generator(config.seed, "corpus", done).permutation(len(config.corpus))
            rows = np.array_split(order, math.ceil(len(order) / SENTENCES_IN_A_ROW))
            samples = [Sample([], [config.corpus[n] for n in row]) for row in rows]
            loss = self._learn(samples, done, config.corpus_epochs, random)
            entry = {"stage": "text", "train_loss": loss, "validation_loss": None}
        else:
            loss = self._learn(config.train, done - config.corpus_epochs, config.epochs, random)
            entry = {"stage": "images", "train_loss": loss, "validation_loss": self._validate()}
            if entry["validation_loss"] < min(self._validation_losses(), default=math.inf):
                self.best = {
                    k: w.detach().cpu().clone() for k, w in self.network.state_dict().items()
                }
        if not math.isfinite(loss):
            raise RaycapError("the loss is no longer a number; try a lower --learning-rate")
        self.history.append(entry := {"epoch": done + 1, **entry})
        if self.rank == 0:
            self._save()
        return entry

    @torch.inference_mode()
    def captions(self) -> dict[str, dict[str, str]]:
        self.network.eval()
        stop, found = Stop(frozenset([END]), CaptionSettings.max_tokens), {}
        for name, width in EVALUATION_BEAMS.items():
            own: dict[str, str] = {}
            for keys in _chunks(self._own(self._config.shown), EVALUATION_BATCH):
                written = decode(
                    *Rows.begin(self.network, *self._features(keys)), stop, Beams(width)
                )
                own |= {
                    k: self._config.design.text(w.tokens)
                    for k, w in zip(keys, written, strict=True)
                }
            found[name] = {key: text for part in self._gathered(own) for key, text in part.items()}
        return found

    def _learn(
        self, samples: Sequence[Sample], epoch: int, epochs: int, random: np.random.Generator
    ) -> float:
        self.network.train()
        size = math.ceil(self._config.batch / self._workers)
        steps = math.ceil(len(samples) / (size * self._workers))  # the same on every worker
        total = torch.zeros((), device=self._device)
        for step, batch in enumerate(_shuffled(self._own(samples), steps, size, random)):
            done = epoch * steps + step
            warmth = min(1, (done + 1) / min(WARM_UP_STEPS, steps * epochs / 10))
            for group in self._optimizer.param_groups:
                group["lr"] = self._config.learning_rate * warmth * (1 - done / (steps * epochs))
            text, seen = self._inputs(batch)
            with self._autocast():
                loss = self._learner(text, *seen, SMOOTHING).sum() / (text.targets >= 0).sum()
            self._optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            self._optimizer.step()
            total += loss.detach()
        return float(np.mean(self._gathered(total.item() / steps)))

    @torch.no_grad()
    def _validate(self) -> float:
        """Nats a word, with no smoothing."""
        self.network.eval()
        sums = np.zeros(2)
        for batch in _chunks(self._own(self._config.validation), EVALUATION_BATCH):
            text, seen = self._inputs(batch)
            with self._autocast():
                sums += self.network(text, *seen).sum().item(), (text.targets >= 0).sum().item()
        loss, words = np.sum(self._gathered(sums), 0)
        return float(loss / words)

    def _inputs(self, batch: Sequence[Sample]) -> tuple[Packed, tuple[Any, Any]]:
        text = Packed.of([sample.sentences for sample in batch], self._device)
        return text, self._features([s.keys[0] for s in batch]) if batch[0].keys else (None, None)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device, torch.bfloat16, enabled=self._dtype == torch.bfloat16)

    def _validation_losses(self) -> list[float]:
        return [entry["validation_loss"] for entry in self.history if entry["stage"] == "images"]

    def _own[T](self, items: Sequence[T]) -> list[T]:
        return list(items[self.rank :: self._workers] or items[:1])

    def _gathered[T](self, value: T) -> list[T]:
        values = [value] * self._workers
        if self._workers > 1:
            distributed.all_gather_object(values, value)
        return values

    @torch.no_grad()
    def _start_from(self, weights: dict[str, Tensor]) -> None:
        """A longer vocabulary keeps its new rows."""
        for name, weight in self.network.state_dict().items():
            if name in weights:
                weight[: len(weights[name])] = weights[name]

    def _save(self) -> None:
        tensors = {f"now/{name}": weight for name, weight in self.network.state_dict().items()}
        tensors |= {f"best/{name}": weight for name, weight in self.best.items()}
        for number, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{name}": value for name, value in state.items()}
        losses = [[e["train_loss"], e["validation_loss"] or math.nan] for e in self.history]
        tensors["history/losses"] = torch.tensor(losses, dtype=torch.float64)
        storage.write(self._config.checkpoint, save(tensors))

    def _resume(self) -> None:
        if (stored := storage.read_if_present(self._config.checkpoint)) is None:
            return
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in load(stored).items():
            parts.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = tensor
        self.network.load_state_dict(parts.pop("now"))
        self.best = parts.pop("best", {})
        for done, (loss, held_out) in enumerate(parts.pop("history")["losses"].tolist()):
            stage = "text" if done < self._config.corpus_epochs else "images"
            losses = {"train_loss": loss, "validation_loss": None if stage == "text" else held_out}
            self.history.append({"epoch": done + 1, "stage": stage, **losses})
        state = {int(number): values for number, values in parts.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})


def _chunks[T](items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _shuffled(
    samples: Sequence[Sample], steps: int, size: int, random: np.random.Generator
) -> list[Sequence[Sample]]:
    """Each with one of its views. Rows of like length go together, to save padding."""
    drawn = []
    for keys, sentences in (
        samples[n] for n in np.resize(random.permutation(len(samples)), steps * size).tolist()
    ):
        some = random.permutation(len(sentences))[:SENTENCES_IN_A_ROW]
        drawn.append(
            Sample(keys and [keys[random.integers(len(keys))]], [sentences[n] for n in some])
        )
    batches: list[Sequence[Sample]] = []
    for group in _chunks(drawn, size * BATCHES_SORTED_TOGETHER):
        batches += _chunks(sorted(group, key=lambda s: sum(map(len, s.sentences))), size)
    return [batches[n] for n in random.permutation(len(batches))]
