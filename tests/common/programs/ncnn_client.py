"""Runs a small network on ncnn's Vulkan back end, and prints its output tensor."""

import random
from array import array
from pathlib import Path

import ncnn

NETWORK = """7767517
5 5
Input       in      0 1 in
Convolution conv    1 1 in conv 0=4 1=3 5=1 6=108
ReLU        relu    1 1 conv relu
Pooling     pool    1 1 relu pool 0=0 1=2 2=2
Sigmoid     sigmoid 1 1 pool out
"""
WEIGHTS, BIASES = 108, 4


def noise(count: int) -> bytes:
    return array("f", (random.uniform(-1, 1) for _ in range(count))).tobytes()


def main() -> None:
    random.seed(1)
    plain_floats = bytes(4)
    Path("net.param").write_text(NETWORK)
    Path("net.bin").write_bytes(plain_floats + noise(WEIGHTS + BIASES))

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(0)
    assert net.load_param("net.param") == 0 and net.load_model("net.bin") == 0
    picture = memoryview(bytearray(noise(3 * 12 * 12))).cast("f", (3, 12, 12))
    with net.create_extractor() as extractor:
        extractor.input("in", ncnn.Mat(picture).clone())
        status, tensor = extractor.extract("out")
    assert status == 0, f"inference failed with {status}"
    for plane in memoryview(tensor).tolist():
        print("output", plane)


if __name__ == "__main__":
    main()
