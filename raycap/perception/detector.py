"""Objects by a transformers detector: masks where the model gives them, else boxes."""

import re
from typing import Any, NamedTuple

import cv2
import numpy as np

from raycap.errors import InputError
from raycap.nn.files import ModelFiles
from raycap.schema import Box, Pixels

# COCO's numbering has gaps, which checkpoints fill with names that were never annotated.
UNTRAINED = {"n/a", "street sign", "hat", "shoe", "eye glasses", "plate", "mirror", "window"}
UNTRAINED |= {"desk", "door", "blender", "hair brush"}
COCO_NUMBERS = 91


class Detection(NamedTuple):
    label: str
    score: float
    box: Box
    mask: np.ndarray | None = None


def resolve_detector(name: str) -> ModelFiles:
    files = ModelFiles.resolve(name)
    if not re.search("ObjectDetection|Segmentation", kind := _class_name(files)) or "Sem" in kind:
        raise InputError(f"detector {name}: not a detector (it is {kind or 'of no known class'})")
    return files


def _class_name(files: ModelFiles) -> str:
    return next(iter(files.read("config.json").get("architectures") or []), "")


def gives_masks(files: ModelFiles) -> bool:
    return "Segmentation" in _class_name(files)


def labels_of(files: ModelFiles) -> dict[int, str]:
    labels = {int(n): name for n, name in files.read("config.json").get("id2label", {}).items()}
    is_coco = len(labels) == COCO_NUMBERS and labels.get(1) == "person"
    unused = UNTRAINED if is_coco else {"n/a"}
    return {number: name for number, name in sorted(labels.items()) if name.lower() not in unused}


def load_detector(files: ModelFiles, device: str, **options: Any) -> Any:
    import transformers

    from raycap.nn.linear import speed_up
    from raycap.nn.loading import load_frozen

    if not (kind := getattr(transformers, _class_name(files), None)):
        raise InputError(f"detector {files.name}: transformers has no {_class_name(files)}")
    config = files.read("config.json")
    if config.get("backbone") in ("resnet50", "resnet101") and not config.get("dilation"):
        options |= _without_timm(kind, config, files)
    return speed_up(load_frozen(kind, files, device, **options))


def _without_timm(kind: Any, config: dict[str, Any], files: ModelFiles) -> dict[str, Any]:
    """DETR's checkpoints name a timm ResNet, which needs torchvision. transformers has the same."""
    from safetensors.torch import load_file
    from transformers import ResNetConfig

    if not (path := files.folder(weights=True) / "model.safetensors").exists():
        return {}
    depths = [3, 4, 6 if config["backbone"] == "resnet50" else 23, 3]
    backbone = ResNetConfig(depths=depths, out_indices=[1, 2, 3, 4])
    kept = {k: v for k, v in config.items() if "backbone" not in k}
    weights = {_renamed(k): v for k, v in load_file(path).items() if "num_batches" not in k}
    return {"config": kind.config_class(**kept, backbone_config=backbone), "state_dict": weights}


def _renamed(key: str) -> str:
    pattern = r"(.*conv_encoder\.model)\.(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(.*)"
    if not (found := re.fullmatch(pattern, key)):
        return key
    prefix, stage, block, part, number, weight = found.groups()
    place = "embedder.embedder"
    if stage:
        inner = "shortcut" if part == "downsample." else f"layer.{int(number) - 1}"
        place = f"encoder.stages.{int(stage) - 1}.layers.{block}.{inner}"
    role = "convolution" if part == "conv" or number == "0" else "normalization"
    return f"{prefix}.{place}.{role}.{weight}"


class Detector:
    def __init__(self, files: ModelFiles, device: str = "cpu", threads: int | None = None) -> None:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        from raycap.nn.devices import use_threads
        from raycap.nn.loading import from_pretrained

        use_threads(threads)
        self._model, self._labels = load_detector(files, device), labels_of(files)
        self._processor = from_pretrained(
            AutoImageProcessor, files, "it has no processor", backend="pil"
        )
        self._has_masks = gives_masks(files)

    def detect(self, pixels: Pixels, threshold: float) -> list[Detection]:
        """The most confident first."""
        import torch
        from PIL import Image

        shape, model = pixels.shape[:2], self._model
        with torch.inference_mode():
            inputs = self._processor(images=Image.fromarray(pixels), return_tensors="pt")
            output = model(**inputs.to(model.device))
            read = self._masks if self._has_masks else self._boxes
            found = read(output, shape, threshold)
        usable = (d for d in found if d.label and min(d.box[2:]) >= 1)
        return sorted(usable, key=lambda detection: -detection.score)

    def _boxes(self, output: Any, shape: Any, threshold: float) -> list[Detection]:
        (found,) = self._processor.post_process_object_detection(
            output, threshold=threshold, target_sizes=[shape]
        )
        boxes = found["boxes"].cpu().double().numpy().clip(0, [*shape[::-1]] * 2)
        boxes[:, 2:] -= boxes[:, :2]
        columns = found["labels"].tolist(), found["scores"].tolist(), boxes.round(1).tolist()
        return [
            Detection(self._labels.get(label, ""), score, tuple(box))
            for label, score, box in zip(*columns, strict=True)
        ]

    def _masks(self, output: Any, shape: Any, threshold: float) -> list[Detection]:
        (found,) = self._processor.post_process_instance_segmentation(
            output, threshold=threshold, target_sizes=[shape]
        )
        detections = []
        for segment in found["segments_info"]:
            mask = found["segmentation"].cpu().numpy() == segment["id"]
            box = cv2.boundingRect(mask.view(np.uint8))
            label = self._labels.get(segment["label_id"], "")
            detections.append(Detection(label, segment["score"], box, mask))
        return detections
