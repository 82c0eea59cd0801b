import json
import os
import signal
import threading
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from support import MODEL, normal, same
from tensorbits import (
    check_checkpoint,
    compare_checkpoint,
    dequantize_checkpoint,
    evaluate_checkpoint,
    inspect_checkpoint,
    quantize,
    quantize_checkpoint,
)

NAME = "model.layers.0.mlp.down_proj.weight"


@pytest.fixture
def source(tmp_path):
    save_file({NAME: normal(64, 128)}, tmp_path / "source.safetensors")
    return tmp_path / "source.safetensors"


@pytest.fixture(scope="module")
def slow_source(tmp_path_factory):
    """A file of 4 GiB that takes no room, since all but its first values are a hole."""
    path, size = tmp_path_factory.mktemp("slow") / "slow.safetensors", 4 << 30
    entry = {"dtype": "F32", "shape": [2**16, 2**14], "data_offsets": [0, size]}
    header = json.dumps({NAME: entry}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)
    yield path
    path.unlink()


@pytest.mark.parametrize(("given", "rule"), [(None, "search"), ("floor", "floor")])
def test_a_file_decodes_to_what_quantize_gives(source, tmp_path, given, rule):
    small, plain = tmp_path / "small.safetensors", tmp_path / "plain.safetensors"
    report = quantize_checkpoint(str(source), small, "mxfp4", scale=given)
    assert (report["rule"], report["output_bytes"]) == (rule, small.stat().st_size)
    assert dequantize_checkpoint(small, plain, np.float32)["dtype"] == "float32"
    same(load_file(plain)[NAME], quantize(normal(64, 128), "mxfp4", rule).dequantize())


def test_a_model_folder(tmp_path):
    quantize_checkpoint(MODEL, tmp_path / "small", "nvfp4")
    config = json.loads((tmp_path / "small/config.json").read_text())
    assert config["quantization_config"]["quant_method"] == "compressed-tensors"
    dequantize_checkpoint(tmp_path / "small", tmp_path / "plain")
    original, restored = (load_file(p / "model.safetensors") for p in (MODEL, tmp_path / "plain"))
    assert original.keys() == restored.keys()
    ours, theirs = restored[NAME].astype(float), original[NAME].astype(float)
    assert 0 < np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(theirs)


def test_selection_in_a_dry_run(tmp_path):
    def chosen(**options):
        report = quantize_checkpoint(MODEL, tmp_path / "out", "mxfp4", dry_run=True, **options)
        return {tensor["name"] for tensor in report["quantized"]}

    attention = {name for name in chosen() if ".mlp." not in name}
    assert chosen(skip="*.mlp.*") == chosen(skip=("*.mlp.*",)) == attention != chosen()
    with pytest.raises(ValueError, match=r"include.*no_such_layer"):
        chosen(include=["no_such_layer"])
    assert not list(tmp_path.iterdir())


def test_every_operation_of_the_program(tmp_path):
    small = tmp_path / "small"
    report = quantize_checkpoint(
        MODEL, small, "fp8_channel", engine="vllm", use={"*.down_proj": "int4"}
    )
    assert {entry["engine"]: entry["verdict"] for entry in report["engines"]}["vllm"] == "loads"
    schemes = {tensor["scheme"] for tensor in inspect_checkpoint(small)["tensors"]}
    assert schemes == {None, "fp8_channel", "int4"}
    assert check_checkpoint(small)["findings"] == []
    against = compare_checkpoint(MODEL, against=small)
    assert against["sqnr_db"] == pytest.approx(report["sqnr_db"], abs=0.05)
    coarse, fine = compare_checkpoint(MODEL, ["mxfp4", "mxfp8"])["schemes"]
    assert coarse["sqnr_db"] < fine["sqnr_db"]
    quantized, same_model = evaluate_checkpoint(MODEL, [small, MODEL], tokens=64)["models"]
    assert quantized["kl"] > 0
    assert same_model["kl"] == pytest.approx(0, abs=1e-9)


def test_calibration(tmp_path):
    report = quantize_checkpoint(MODEL, tmp_path / "small", "nvfp4", calibrate=True, tokens=1024)
    assert report["calibration"]
    assert check_checkpoint(tmp_path / "small")["findings"] == []
    with pytest.raises(ValueError, match="calibrate=True"):
        quantize_checkpoint(MODEL, tmp_path / "other", "nvfp4", tokens=1024)


def test_more_shards_than_may_be_open(tmp_path):
    resource = pytest.importorskip("resource")
    model = tmp_path / "model"
    model.mkdir()
    shards = {NAME.replace("0", str(n)): f"model-{n:05}-of-00163.safetensors" for n in range(163)}
    for name, file in shards.items():
        save_file({name: normal(2, 32)}, model / file)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (model / "config.json").write_text('{"model_type": "llama"}')
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        report = quantize_checkpoint(model, tmp_path / "small", "mxfp4")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(report["quantized"]) == 163


def test_errors(source, tmp_path):
    target = tmp_path / "out.safetensors"
    with pytest.raises(FileNotFoundError, match="missing"):
        quantize_checkpoint(tmp_path / "missing.safetensors", target, "mxfp4")
    with pytest.raises(ValueError, match="nothing to dequantise"):
        dequantize_checkpoint(source, target)
    with pytest.raises(TypeError, match="progress"):
        quantize_checkpoint(source, target, "mxfp4", progress=True)
    quantize_checkpoint(source, target, "mxfp4")
    with pytest.raises(FileExistsError, match="already exists; use force=True"):
        quantize_checkpoint(source, target, "mxfp8")
    assert quantize_checkpoint(source, target, "mxfp8", force=True)["scheme"] == "mxfp8_e4m3"


def test_progress_ends_at_the_total_on_the_calling_thread(source, tmp_path):
    calls = []

    def progress(done, total):
        calls.append((done, total, threading.get_ident()))

    quantize_checkpoint(source, tmp_path / "out.safetensors", "mxfp4", progress=progress)
    assert calls[-1] == (64 * 128 * 4, 64 * 128 * 4, threading.get_ident())


def test_an_exception_in_progress_leaves_nothing(slow_source, tmp_path):
    with pytest.raises(ZeroDivisionError):
        quantize_checkpoint(
            slow_source, tmp_path / "out.safetensors", "mxfp4", progress=lambda done, _: done / 0
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_leaves_nothing(slow_source, tmp_path):
    def interrupt_once_begun():
        while not list(tmp_path.iterdir()):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts its background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_begun, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            quantize_checkpoint(slow_source, tmp_path / "out.safetensors", "mxfp4")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not list(tmp_path.iterdir())
