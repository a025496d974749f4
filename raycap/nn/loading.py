"""Pretrained models and their processors, loaded whole."""

from typing import Any

import torch
from torch import nn

from raycap.errors import InputError, first_line
from raycap.nn.files import ModelFiles


def from_pretrained(kind: Any, files: ModelFiles, failure: str, **options: Any) -> Any:
    """A model, if `dtype` is given, and else a processor or a tokenizer."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    is_model = "dtype" in options
    folder = None if "state_dict" in options else files.folder(weights=is_model)
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # it lists the weights of heads that are not wanted
    try:
        if not is_model:
            return kind.from_pretrained(folder, **options)
        model, loading = kind.from_pretrained(folder, output_loading_info=True, **options)
    except Exception as error:  # safetensors has an error class of its own
        raise InputError(f"model {files.name}: {failure} ({first_line(error)})") from error
    finally:
        logging.set_verbosity(verbosity)
    # transformers fills missing weights with random numbers. A ViT's pooler is never used.
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise InputError(f"model {files.name}: its weights lack {missing[0]}")
    return model.eval()


def load_frozen(
    kind: Any, files: ModelFiles, device: str, dtype: torch.dtype = torch.float32, **options: Any
) -> Any:
    model = from_pretrained(kind, files, "it does not load", dtype=torch.float32, **options)
    _fold_batch_norms(model.requires_grad_(False))
    return model.to(device, dtype).to(memory_format=torch.channels_last)


def _fold_batch_norms(model: nn.Module) -> None:
    """A frozen one is only a scale and a shift of the convolution before it."""
    for layer in list(model.modules()):
        conv: Any = getattr(layer, "convolution", None)
        norm: Any = getattr(layer, "normalization", None)
        if isinstance(conv, nn.Conv2d) and hasattr(norm, "running_var"):
            statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5)
            conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                conv.weight, conv.bias, *statistics, norm.weight, norm.bias
            )
            layer.normalization = nn.Identity()


def normalized(tiles: Any, files: ModelFiles, like: Any) -> torch.Tensor:
    """uint8 [n, height, width, 3] as the input of the model `like`."""
    stated = files.read("preprocessor_config.json")
    mean, std = (
        torch.tensor(stated.get(k, 0.5)).to(like.device) for k in ("image_mean", "image_std")
    )
    pixels = (torch.from_numpy(tiles).to(like.device) / 255 - mean) / std
    return pixels.permute(0, 3, 1, 2).to(like.dtype)
