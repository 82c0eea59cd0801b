from collections.abc import Callable, Iterable
from os import PathLike
from types import EllipsisType
from typing import Any, ClassVar, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, final, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorbits.graph import Mapping

__all__ = [
    "FORMATS",
    "GGUF_SCHEMES",
    "LAYOUTS",
    "SCHEMES",
    "UNITS",
    "Check",
    "Diff",
    "Quantized",
    "Scheme",
    "__version__",
    "_cast_from_f6",
    "_cast_to_f6",
    "_view_capsule",
    "check_checkpoint",
    "check_mma",
    "compare_checkpoint",
    "decode",
    "dequantize_checkpoint",
    "diff",
    "dot",
    "encode",
    "evaluate_checkpoint",
    "from_layout",
    "get_num_threads",
    "inspect_checkpoint",
    "matmul",
    "mma",
    "pack",
    "quantize",
    "quantize_checkpoint",
    "set_num_threads",
    "to_layout",
    "unpack",
]

# A name, or a type of NumPy, ml_dtypes or torch. torch may be absent, so it cannot be named here.
_Type: TypeAlias = str | type | np.dtype[Any] | Any
_Shape: TypeAlias = SupportsIndex | Iterable[SupportsIndex]
_Path: TypeAlias = str | PathLike[str]
_Patterns: TypeAlias = str | Iterable[str] | None
_Progress: TypeAlias = Callable[[int, int], object] | None
_Bytes: TypeAlias = NDArray[np.uint8]
_Floats: TypeAlias = NDArray[np.floating[Any]]
_Operand: TypeAlias = ArrayLike | Quantized
_Index: TypeAlias = SupportsIndex | slice | EllipsisType
_Out = TypeVar("_Out", bound=ArrayLike)

__version__: str
FORMATS: tuple[str, ...]
SCHEMES: tuple[str, ...]
GGUF_SCHEMES: tuple[str, ...]
LAYOUTS: tuple[str, ...]
UNITS: tuple[str, ...]

@final
class Scheme:
    def __new__(
        cls,
        base: str | Scheme,
        element: _Type | None = None,
        block: _Shape | str | None = None,
        scale_type: _Type | None = None,
        *,
        zero_points: bool = False,
    ) -> Scheme: ...
    @property
    def element(self) -> str: ...
    @property
    def block(self) -> int | tuple[int, int] | str: ...
    @property
    def scale_type(self) -> str: ...
    @property
    def has_zero_points(self) -> bool: ...
    @property
    def rules(self) -> tuple[str, ...]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Quantized:
    __hash__: ClassVar[None]  # type: ignore[assignment]
    __array_ufunc__: ClassVar[None]
    def __new__(
        cls,
        scheme: str | Scheme,
        shape: _Shape,
        data: ArrayLike,
        scales: ArrayLike,
        tensor_scale: SupportsFloat | None = None,
        tensor_scale_divides: bool = False,
        axis: int = -1,
        zero_points: ArrayLike | None = None,
        minimums: ArrayLike | None = None,
        sub_scales: ArrayLike | None = None,
        sub_minimums: ArrayLike | None = None,
    ) -> Quantized: ...
    @property
    def scheme(self) -> str | Scheme: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def axis(self) -> int: ...
    @property
    def data(self) -> _Bytes: ...
    @property
    def scales(self) -> NDArray[Any]: ...
    @property
    def zero_points(self) -> NDArray[Any] | None: ...
    @property
    def minimums(self) -> NDArray[Any] | None: ...
    @property
    def sub_scales(self) -> NDArray[Any] | None: ...
    @property
    def sub_minimums(self) -> NDArray[Any] | None: ...
    @property
    def tensor_scale(self) -> float | None: ...
    @property
    def tensor_scale_divides(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def error(self) -> dict[str, float] | None: ...
    @overload
    def dequantize(self, dtype: _Type = "float32", out: None = None) -> _Floats: ...
    @overload
    def dequantize(self, dtype: _Type = "float32", out: _Out = ...) -> _Out: ...
    def codes(self) -> _Bytes: ...
    def transposed(self) -> Quantized: ...
    @property
    def T(self) -> Quantized: ...
    def arranged_for(self, target: str) -> tuple[_Bytes, _Bytes]: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Quantized: ...
    def __matmul__(self, other: _Operand, /) -> NDArray[np.float64]: ...
    def __rmatmul__(self, other: _Operand, /) -> NDArray[np.float64]: ...
    def __eq__(self, other: object, /) -> bool: ...

@final
class Check:
    @property
    def exact(self) -> int: ...
    @property
    def within_bound(self) -> int: ...
    @property
    def wrong(self) -> int: ...
    @property
    def verdicts(self) -> _Bytes: ...
    @property
    def reference(self) -> NDArray[np.float64]: ...
    @property
    def bounds(self) -> NDArray[np.float64]: ...
    @property
    def worst_ratio(self) -> float: ...
    @property
    def pattern(self) -> str: ...
    def assert_ok(self) -> None: ...
    def __bool__(self) -> bool: ...

@final
class Diff:
    @property
    def count(self) -> int: ...
    @property
    def causes(self) -> list[str]: ...
    @property
    def details(self) -> list[str]: ...
    @property
    def parts(self) -> list[dict[str, Any]]: ...
    def assert_equal(self) -> None: ...
    def __bool__(self) -> bool: ...

@overload
def encode(
    x: ArrayLike,
    format: _Type,
    rounding: str | None = None,
    saturate: bool = True,
    seed: int | None = None,
    out: None = None,
    *,
    packed: bool = False,
    scale: int | None = None,
    offset: int | None = None,
    random_bits: ArrayLike | None = None,
) -> _Bytes: ...
@overload
def encode(
    x: ArrayLike,
    format: _Type,
    rounding: str | None = None,
    saturate: bool = True,
    seed: int | None = None,
    out: _Out = ...,
    *,
    packed: bool = False,
    scale: int | None = None,
    offset: int | None = None,
    random_bits: ArrayLike | None = None,
) -> _Out: ...
@overload
def decode(
    codes: ArrayLike,
    format: _Type,
    dtype: _Type = "float32",
    out: None = None,
    *,
    packed: bool = False,
    count: int | None = None,
    scale: int | None = None,
) -> _Floats: ...
@overload
def decode(
    codes: ArrayLike,
    format: _Type,
    dtype: _Type = "float32",
    out: _Out = ...,
    *,
    packed: bool = False,
    count: int | None = None,
    scale: int | None = None,
) -> _Out: ...
@overload
def pack(codes: ArrayLike, bits: int, out: None = None) -> _Bytes: ...
@overload
def pack(codes: ArrayLike, bits: int, out: _Out) -> _Out: ...
@overload
def unpack(data: ArrayLike, bits: int, count: int | None = None, out: None = None) -> _Bytes: ...
@overload
def unpack(data: ArrayLike, bits: int, count: int | None = None, out: _Out = ...) -> _Out: ...
def quantize(
    x: ArrayLike,
    scheme: str | Scheme,
    scale: str | None = None,
    *,
    axis: int = -1,
    rounding: str | None = None,
    seed: int | None = None,
    tensor_scale: SupportsFloat | None = None,
    tensor_scale_divides: bool = False,
    largest_magnitude: SupportsFloat | None = None,
    like: str | None = None,
    scales: _Operand | None = None,
    zero_points: ArrayLike | None = None,
    importance: ArrayLike | None = None,
    hessian: ArrayLike | None = None,
    measure: bool = False,
    out: Quantized | None = None,
) -> Quantized: ...
def matmul(left: _Operand, right: _Operand, *, transposed: bool = False) -> NDArray[np.float64]: ...
@overload
def mma(
    a: _Operand,
    b: _Operand,
    c: ArrayLike | None = None,
    unit: str = "sm90_wgmma",
    *,
    dtype: _Type | None = None,
    rounding: str | None = None,
    promote_every: int | None = None,
    split_k: int | None = None,
    tile_k: int | None = None,
    instruction_k: int | None = None,
    out: None = None,
) -> _Floats: ...
@overload
def mma(
    a: _Operand,
    b: _Operand,
    c: ArrayLike | None = None,
    unit: str = "sm90_wgmma",
    *,
    dtype: _Type | None = None,
    rounding: str | None = None,
    promote_every: int | None = None,
    split_k: int | None = None,
    tile_k: int | None = None,
    instruction_k: int | None = None,
    out: _Out,
) -> _Out: ...
def check_mma(
    got: ArrayLike,
    a: _Operand,
    b: _Operand,
    c: ArrayLike | None = None,
    unit: str = "sm90_wgmma",
    *,
    rounding: str | None = None,
    promote_every: int | None = None,
    split_k: int | None = None,
    tile_k: int | None = None,
    instruction_k: int | None = None,
    any_order: bool = False,
) -> Check: ...
def diff(got: _Operand, want: _Operand, source: ArrayLike | None = None) -> Diff: ...
def _cast_to_f6(
    x: ArrayLike, format: _Type, scale: int = 127, random: ArrayLike | None = None
) -> _Bytes: ...
def _cast_from_f6(codes: ArrayLike, format: _Type, scale: int = 127) -> NDArray[np.float32]: ...
def _view_capsule(capsule: object) -> tuple[NDArray[Any], str | None]: ...
def dot(left: Quantized, right: Quantized) -> float: ...
@overload
def to_layout(
    x: ArrayLike,
    layout: str | Mapping,
    source: str = "nd",
    c0: int | None = None,
    out: None = None,
    *,
    fill: SupportsFloat | None = None,
    bits: int | None = None,
    shape: _Shape | None = None,
) -> NDArray[Any]: ...
@overload
def to_layout(
    x: ArrayLike,
    layout: str | Mapping,
    source: str = "nd",
    c0: int | None = None,
    out: _Out = ...,
    *,
    fill: SupportsFloat | None = None,
    bits: int | None = None,
    shape: _Shape | None = None,
) -> _Out: ...
@overload
def from_layout(
    y: ArrayLike,
    layout: str | Mapping,
    shape: _Shape,
    target: str = "nd",
    c0: int | None = None,
    out: None = None,
    *,
    bits: int | None = None,
    packed_rows: bool = False,
) -> NDArray[Any]: ...
@overload
def from_layout(
    y: ArrayLike,
    layout: str | Mapping,
    shape: _Shape,
    target: str = "nd",
    c0: int | None = None,
    out: _Out = ...,
    *,
    bits: int | None = None,
    packed_rows: bool = False,
) -> _Out: ...
def quantize_checkpoint(
    src: _Path,
    dst: _Path,
    scheme: str | Scheme,
    scale: str | None = None,
    *,
    engine: str | None = None,
    activations: str | None = None,
    skip: _Patterns = None,
    include: _Patterns = None,
    use: dict[str, str | Scheme] | None = None,
    calibrate: bool = False,
    text: _Path | None = None,
    tokens: int | None = None,
    tokenizer: _Path | None = None,
    statistics: _Path | None = None,
    base_model: str | None = None,
    copy: _Patterns = None,
    follow_links: bool = False,
    bare: bool = False,
    dry_run: bool = False,
    force: bool = False,
    progress: _Progress = None,
) -> dict[str, Any]: ...
def dequantize_checkpoint(
    src: _Path,
    dst: _Path,
    dtype: _Type | None = None,
    *,
    copy: _Patterns = None,
    follow_links: bool = False,
    force: bool = False,
    progress: _Progress = None,
) -> dict[str, Any]: ...
def inspect_checkpoint(src: _Path) -> dict[str, Any]: ...
def check_checkpoint(src: _Path, *, progress: _Progress = None) -> dict[str, Any]: ...
def compare_checkpoint(
    src: _Path,
    schemes: str | Scheme | Iterable[str | Scheme] | None = None,
    *,
    against: _Path | None = None,
    skip: _Patterns = None,
    include: _Patterns = None,
    progress: _Progress = None,
) -> dict[str, Any]: ...
def evaluate_checkpoint(
    original: _Path,
    model: _Path | Iterable[_Path],
    *,
    text: _Path | None = None,
    tokens: int | None = None,
    window: int | None = None,
    tokenizer: _Path | None = None,
    exact: bool = False,
    progress: _Progress = None,
) -> dict[str, Any]: ...
def set_num_threads(count: int) -> None: ...
def get_num_threads() -> int: ...
