"""Lets an engine's CUDA build make its models on a machine with no GPU."""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch._dynamo  # It lists torch's functions when it is imported, so it comes before the pose.
from torch.overrides import TorchFunctionMode

GPU = SimpleNamespace(
    name="NVIDIA H100",
    major=9,
    minor=0,
    sm_version=90,
    total_memory=80 << 30,
    multi_processor_count=132,
    is_integrated=False,
    is_ppu=False,
)


def is_gpu(value: object) -> bool:
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class StayOnCpu(TorchFunctionMode):  # type: ignore[misc]
    """Makes on the CPU each tensor that is asked for on the GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = ["cpu" if is_gpu(value) else value for value in args]
        if is_gpu(kwargs.get("device")) or isinstance(kwargs.get("device"), int):
            kwargs["device"] = "cpu"
        kwargs.pop("pin_memory", None)
        return func(*args, **kwargs)


def pose_as_gpu(scratch: Path) -> None:
    """Answers torch's questions, and gives extensions a driver that only says "no device"."""
    names = ["GetProcAddress_v2", "PointerGetAttribute", "TensorMapEncodeTiled", "DriverGetVersion"]
    source = "".join(f"int cu{name}(void) {{ return 100; }}" for name in names)
    library = str(scratch / "driver.so")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    ctypes.CDLL(library)
    torch.cuda.get_device_properties = lambda device=None: GPU
    torch.cuda.get_device_capability = lambda device=None: (GPU.major, GPU.minor)
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    idle = type("Idle", (), {"__init__": lambda self, *args, **kwargs: None})
    torch.cuda.Stream = torch.cuda.Event = idle
    StayOnCpu().__enter__()
