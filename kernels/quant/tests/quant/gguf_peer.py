"""Converts standard input to standard output with the gguf package. Arguments: quantize|dequantize TYPE_NUMBER."""

import sys

import gguf
import numpy as np


def convert(direction: str, kind: gguf.GGMLQuantizationType, data: bytes) -> bytes:
    if direction == "quantize":
        return gguf.quantize(np.frombuffer(data, np.float32), kind).tobytes()
    return gguf.dequantize(np.frombuffer(data, np.uint8), kind).astype(np.float32).tobytes()


if __name__ == "__main__":
    # Random blocks hold infinite scales, and large values overflow f16.
    np.seterr(all="ignore")
    kind = gguf.GGMLQuantizationType(int(sys.argv[2]))
    sys.stdout.buffer.write(convert(sys.argv[1], kind, sys.stdin.buffer.read()))
