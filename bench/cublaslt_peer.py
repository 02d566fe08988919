"""cuBLASLt's heuristic candidates, called directly and with none of Tilesmith's restrictions."""

import ctypes
import functools

import torch
from native import Problem
from operands import Tensors
from timer import Contestant

# From library_types.h and cublasLt.h.
_TYPES = {"fp16": 2, "bf16": 14}
_R_32F = 0
_COMPUTE_32F = 68
_DESC_TRANSA, _DESC_TRANSB = 3, 4
_LAYOUT_BATCH_COUNT, _LAYOUT_BATCH_OFFSET = 5, 6
_PREF_WORKSPACE, _PREF_ALIGNMENT_A = 1, 5
_RESULT_BYTES = 96

_CANDIDATES = 8
_WORKSPACE_BYTES = 32 << 20
_PLAIN_FIELDS = {"m", "n", "k", "batch", "dtype", "a", "b"}


@functools.cache
def _library() -> ctypes.CDLL:
    """The copy that PyTorch has loaded."""
    return ctypes.CDLL(f"libcublasLt.so.{str(torch.version.cuda).split('.')[0]}")


def _create(kind: str, *arguments: object) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    if getattr(_library(), f"cublasLt{kind}Create")(ctypes.byref(handle), *arguments) != 0:
        raise RuntimeError(f"cublasLt{kind}Create failed")
    return handle


def _set(kind: str, handle: ctypes.c_void_p, attribute: int, value: int, size: int = 4) -> None:
    setter = getattr(_library(), f"cublasLt{kind}SetAttribute")
    if setter(handle, attribute, value.to_bytes(size, "little"), ctypes.c_size_t(size)) != 0:
        raise RuntimeError(f"cublasLt{kind}SetAttribute failed for {attribute}")


@functools.cache
def _context() -> tuple[ctypes.c_void_p, torch.Tensor]:
    return _create(""), torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def candidates(problem: Problem) -> list[Contestant]:
    """None unless the problem is a plain 16-bit product."""
    fields = problem.fields.get("gemm")
    if fields is None or not set(fields) <= _PLAIN_FIELDS:
        return []
    a, b, c = problem.operands
    if a.dtype != b.dtype or a.dtype not in _TYPES:
        return []
    handle, workspace = _context()
    # It is column-major, so it computes the transpose, B'A'.
    operation = _create("MatmulDesc", _COMPUTE_32F, _R_32F)
    _set("MatmulDesc", operation, _DESC_TRANSA, int(b.transposed))
    _set("MatmulDesc", operation, _DESC_TRANSB, int(a.transposed))
    preference = _create("MatmulPreference")
    _set("MatmulPreference", preference, _PREF_WORKSPACE, _WORKSPACE_BYTES, 8)
    layouts = []
    for position, operand in enumerate((b, a, c, c)):
        sizes = (operand.columns, operand.rows, operand.row_stride)
        layouts.append(_create("MatrixLayout", _TYPES[operand.dtype], *map(ctypes.c_int64, sizes)))
        _set("MatrixLayout", layouts[-1], _LAYOUT_BATCH_COUNT, operand.batch)
        _set("MatrixLayout", layouts[-1], _LAYOUT_BATCH_OFFSET, operand.batch_stride, 8)
        alignment = operand.alignment_bytes % 16 or 256
        _set("MatmulPreference", preference, _PREF_ALIGNMENT_A + position, alignment)
    results = ctypes.create_string_buffer(_RESULT_BYTES * _CANDIDATES)
    count = ctypes.c_int()
    _library().cublasLtMatmulAlgoGetHeuristic(
        handle, operation, *layouts, preference, _CANDIDATES, results, ctypes.byref(count)
    )

    def launch(index: int, tensors: Tensors) -> torch.Tensor:
        first, second, out = (ctypes.c_void_p(tensors[name].data_ptr()) for name in "bac")
        one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
        status = _library().cublasLtMatmul(
            *(handle, operation, one, first, layouts[0], second, layouts[1]),
            *(zero, out, layouts[2], out, layouts[3]),
            ctypes.byref(results, index * _RESULT_BYTES),
            ctypes.c_void_p(workspace.data_ptr()),
            ctypes.c_size_t(_WORKSPACE_BYTES),
            ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
        )
        if status != 0:
            raise RuntimeError(f"cublasLtMatmul failed with status {status}")
        return tensors["c"]

    return [functools.partial(launch, index) for index in range(count.value)]
