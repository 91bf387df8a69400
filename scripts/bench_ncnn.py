#!/usr/bin/env python3
"""Prints the median milliseconds of an ncnn inference of 27 convolutions, on the first GPU.

For `cargo xtask bench --self-timed -- scripts/bench_ncnn.py [INFERENCES]`. It needs ncnn's package.
With `VK_DRIVER_FILES` set, ncnn goes around the loader and so around every layer.
"""

import random
import statistics
import sys
import tempfile
import time
from array import array
from pathlib import Path

import ncnn

LAYERS, CHANNELS, SIDE = 27, 16, 32
WEIGHTS = CHANNELS * CHANNELS * 3 * 3


def noise(count: int) -> bytes:
    return array("f", (random.uniform(-0.1, 0.1) for _ in range(count))).tobytes()


def load_network() -> ncnn.Net:
    lines = ["7767517", f"{LAYERS + 1} {LAYERS + 1}", "Input in 0 1 blob0"]
    shape = f"0={CHANNELS} 1=3 4=1 5=1 6={WEIGHTS} 9=1"
    lines += [
        f"Convolution conv{n} 1 1 blob{n} blob{n + 1} {shape}" for n in range(LAYERS)
    ]
    plain_floats = bytes(4)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.num_threads = 1
    net.set_vulkan_device(0)
    with tempfile.TemporaryDirectory() as folder:
        param, model = Path(folder, "net.param"), Path(folder, "net.bin")
        param.write_text("\n".join(lines) + "\n")
        model.write_bytes((plain_floats + noise(WEIGHTS + CHANNELS)) * LAYERS)
        assert net.load_param(str(param)) == 0 and net.load_model(str(model)) == 0
    return net


def infer(net: ncnn.Net, picture: ncnn.Mat) -> float:
    start = time.perf_counter()
    with net.create_extractor() as extractor:
        extractor.input("blob0", picture)
        status, _ = extractor.extract(f"blob{LAYERS}")
    assert status == 0, f"inference failed with {status}"
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    inferences = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    random.seed(1)
    net = load_network()
    pixels = bytearray(noise(CHANNELS * SIDE * SIDE))
    picture = ncnn.Mat(memoryview(pixels).cast("f", (CHANNELS, SIDE, SIDE))).clone()
    print(statistics.median(infer(net, picture) for _ in range(inferences)))


if __name__ == "__main__":
    main()
