"""The folder that holds everything a device needs, and its manifest."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import platformdirs
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from kcvqg.engine import Engine, Tensor
from kcvqg.errors import KcvqgError, first_problem

FORMAT, OLDEST_FORMAT = 3, 2
MANIFEST = "manifest.json"
TAGS = "tags.safetensors"
KINDS = "token_kinds.safetensors"
LEXICON = "lexicon.safetensors"
LOOKAHEAD_TOKENS = "lookahead.safetensors"
REFERENCE = "reference.safetensors"
WEIGHTS = "weights.safetensors"
GPU_TOKENS = 128  # the length of every KV cache in a GPU bundle, and of the longest input
PROBE, PROBE_WIDTH = "int8_probe", 64  # a graph that multiplies uint8 rows by a square matrix of 127s

Target = Literal["cpu", "gpu"]


class Source(BaseModel, frozen=True):
    """A base model: a Hugging Face repository at a commit, or a local folder."""

    name: str
    revision: str | None = None


class FileInfo(BaseModel):
    size: int
    sha256: str


class ImageFormat(BaseModel):
    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class TextFormat(BaseModel):
    """The text tower's input: every phrase is padded to `length` tokens."""

    length: int
    pad: int


class CacheShape(BaseModel):
    layers: int
    heads: int
    head_width: int
    dtype: Literal["float16", "float32"]
    length: int | None = None  # set where the graph takes only this length, as TensorRT requires

    @property
    def names(self) -> list[str]:
        return [f"{kind}_{layer}" for layer in range(self.layers) for kind in ("key", "value")]

    def shape(self, rows: int, length: int) -> tuple[int, ...]:
        return rows, self.heads, self.length or length, self.head_width

    def empty(self, engine: Engine, rows: int, length: int) -> dict[str, Tensor]:
        return {name: engine.zeros(self.shape(rows, length), self.dtype) for name in self.names}


class TensorSpec(BaseModel):
    shape: tuple[int | None, ...]  # of one row; None is any number of tokens
    dtype: Literal["int64", "float32"]

    def full_shape(self, rows: int, tokens: int) -> tuple[int, ...]:
        return rows, *(size or tokens for size in self.shape)


class Signature(BaseModel):
    """A graph's tensors, apart from its KV cache."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    @property
    def takes_any_length(self) -> bool:
        return any(None in spec.shape for spec in self.inputs.values())


class Version(BaseModel):
    format: int


class Manifest(Version):
    target: Target
    sources: dict[str, Source]
    image: ImageFormat
    text: TextFormat
    graphs: dict[str, Signature]
    caches: dict[str, CacheShape]
    files: dict[str, FileInfo]


def bundle_path(path: str | os.PathLike[str] | None = None) -> Path:
    """`path`, else `$KCVQG_BUNDLE`, else the user's data folder."""
    chosen = path or os.environ.get("KCVQG_BUNDLE") or platformdirs.user_data_path("kcvqg") / "bundle"
    return Path(chosen).expanduser().absolute()


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> Self:
        bundle = cls.from_manifest(path)
        # All of them now, so that none that is loaded on first use fails in front of a visitor.
        for name, info in bundle.manifest.files.items():
            try:
                with (file := bundle.path / name).open("rb") as opened:
                    whole = opened.seek(0, os.SEEK_END) == info.size
            except PermissionError as error:
                raise KcvqgError(f"cannot read {file}: let this user read the bundle") from error
            except OSError:
                whole = False
            if not whole:
                remedy = _remedy(bundle.path)
                raise KcvqgError(f"{file} is missing or incomplete: copy the bundle again or {remedy}")
        return bundle

    @classmethod
    def from_manifest(cls, path: str | os.PathLike[str] | None) -> Self:
        """Without a look at its other files."""
        if not isinstance(path, str | os.PathLike | None):
            raise KcvqgError(f"bundle is the path of a folder, not {path!r}")
        folder = bundle_path(path)
        remedy = _remedy(folder)
        try:
            text = (file := folder / MANIFEST).read_bytes()
            found = Version.model_validate_json(text).format
            if found > FORMAT:
                raise KcvqgError(f"{file} has bundle format {found}, newer than {FORMAT}: upgrade kcvqg")
            if found < OLDEST_FORMAT:
                raise KcvqgError(f"{file} has bundle format {found}, older than {OLDEST_FORMAT}: {remedy}")
            manifest = Manifest.model_validate_json(text)
        except OSError as error:
            raise KcvqgError(f"no bundle at {folder} ({MANIFEST}: {error.strerror}): {remedy}") from error
        except ValidationError as error:
            raise KcvqgError(f"{file} is damaged ({first_problem(error)}): {remedy}") from error
        return cls(folder, manifest)

    def graph(self, name: str) -> Path:
        return self.path / f"{name}.onnx"

    def spellings(self, name: str) -> tuple[Path, Path]:
        """A GPU graph with opset 24's fused operators, and the same in basic ones for older libraries."""
        return self.graph(name), self.path / f"{name}.basic.onnx"

    def kinds(self, graph: str) -> np.ndarray:
        return self.arrays(KINDS)[graph]

    def arrays(self, name: str, prefix: str = "") -> dict[str, np.ndarray]:
        """Those of a safetensors file whose names start with `prefix`, by the rest of their names."""
        try:
            with safe_open(self.path / name, "numpy") as file:
                keys = file.keys()
                return {
                    key.removeprefix(prefix): file.get_tensor(key) for key in keys if key.startswith(prefix)
                }
        except (OSError, SafetensorError) as error:
            raise KcvqgError(f"cannot load {self.path / name} ({error}): export the bundle again") from error

    def tokenizer(self, name: str) -> Path:
        return self.path / f"{name}.tokenizer.json"


def _remedy(folder: Path) -> str:
    return f"make one with `kcvqg-export --out {folder}`"
