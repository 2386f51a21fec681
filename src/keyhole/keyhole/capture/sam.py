"""SAM 2.1: from points on an image to masks."""

import importlib.util
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from keyhole.capture.images import parts
from keyhole.capture.lens import Mask, Picture
from keyhole.errors import InputError

DEFAULT_MODEL = "facebook/sam2.1-hiera-tiny"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, which the model was trained on


class Prompt(NamedTuple):
    name: str
    u: float
    v: float
    inside: bool = True

    @property
    def pixel(self) -> tuple[int, int]:
        """Its row and column."""
        return round(self.v), round(self.u)

    def __str__(self) -> str:
        return f"--{'point' if self.inside else 'not'} {self.name}:{self.u:g},{self.v:g}"


class Segmenter:
    """`model` is a name on the Hugging Face hub, or a folder. Only safetensors are read, and no code of its own."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        if not all(importlib.util.find_spec(name) for name in ("torch", "transformers")):
            raise InputError(
                "points need SAM 2.1: `pip install '.[sam]'` in a checkout, or give --mask NAME:PNG in their place"
            )
        import torch

        transformers = importlib.import_module("transformers")
        transformers.logging.set_verbosity_error()  # the published weights are the video model's, of which it warns
        transformers.logging.disable_progress_bar()
        try:
            self._model, about = transformers.Sam2Model.from_pretrained(
                model, use_safetensors=True, output_loading_info=True
            )
        except Exception as error:  # from the hub's client, or from reading the files
            cause = (str(error) or type(error).__name__).splitlines()[0]
            raise InputError(f"--model {model}: cannot be loaded, from the model hub or as a folder: {cause}") from None
        if about["missing_keys"]:
            raise InputError(f"--model {model}: is not a SAM 2 model")
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = self._model.eval().float().to(self._device)
        self._side = self._model.config.prompt_encoder_config.image_size
        self._picture: Picture | None = None
        self._embedding: Any = None

    def look_at(self, picture: Picture) -> None:
        """The slow step, which is done once for a picture."""
        import torch

        if picture is not self._picture:
            square = cv2.resize(picture, (self._side, self._side), interpolation=cv2.INTER_LINEAR)
            pixels = ((square / 255 - MEAN) / DEVIATION).astype(np.float32).transpose(2, 0, 1)[None]
            self._embedding = self._model.get_image_embeddings(torch.from_numpy(pixels).to(self._device))
            self._picture = picture

    def mask(self, picture: Picture, prompts: Sequence[Prompt]) -> Mask:
        """The one thing that all the prompts are about, less any part of it that none is on."""
        import torch

        self.look_at(picture)
        height, width = picture.shape[:2]
        points = [[(p.u + 0.5) * self._side / width - 0.5, (p.v + 0.5) * self._side / height - 0.5] for p in prompts]
        with torch.no_grad():
            found = self._model(
                image_embeddings=self._embedding,
                input_points=torch.tensor([[points]], dtype=torch.float32, device=self._device),
                input_labels=torch.tensor([[[int(p.inside) for p in prompts]]], device=self._device),
                multimask_output=True,
            )
        masks = [cv2.resize(logits, (width, height)) > 0 for logits in found.pred_masks[0, 0].cpu().numpy()]
        obeyed = [sum(mask[p.pixel] == p.inside for p in prompts) for mask in masks]
        labels, _ = parts(masks[int(np.argmax(obeyed + found.iou_scores[0, 0].cpu().numpy()))])
        return np.isin(labels, [labels[p.pixel] for p in prompts if p.inside]) & (labels > 0)
