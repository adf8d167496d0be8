"""What shapes a feature. Nothing here needs torch."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from covidscreen.imaging import PREPROCESSING_VERSION
from covidscreen.storage.blobs import digest_of

Layer = Literal["pooled", "logits"]
Mode = Literal["fast", "reference"]
TORCHVISION = "torchvision/"


class Backbone(BaseModel):
    """A network with its weights, known by their digest, and the input they expect."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^(torchvision/)?\w[\w.-]*$")
    digest: str = Field(pattern="^[0-9a-f]{64}$")
    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    layer: Layer = "pooled"
    fine_tuned_classes: int | None = None

    @property
    def key(self) -> str:
        return digest_of(self.model_dump_json().encode())[:20]


class Space(BaseModel):
    """One kind of stored array: a backbone's features or, with no backbone, its input pixels."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    backbone: Backbone | None
    size: int
    mode: Mode
    lungs_hidden: bool = False
    preprocessing: int = PREPROCESSING_VERSION

    @classmethod
    def of(cls, backbone: Backbone, mode: Mode, *, lungs_hidden: bool = False) -> "Space":
        return cls(backbone=backbone, size=backbone.size, mode=mode, lungs_hidden=lungs_hidden)

    @classmethod
    def pixels(cls, size: int, mode: Mode) -> "Space":
        return cls(backbone=None, size=size, mode=mode)

    @property
    def key(self) -> str:
        name = self.backbone.name.removeprefix(TORCHVISION) if self.backbone else "pixels"
        return f"{name}-{self.size}-{self.mode}-{digest_of(self.model_dump_json().encode())[:16]}"
