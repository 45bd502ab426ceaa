"""Answer reference.cpp with what `safetensors` makes of each file."""

import struct
import sys

import safetensors


def verdict(file: bytes) -> bytes:
    try:
        tensors = safetensors.deserialize(file)
    except safetensors.SafetensorError:
        return b"refused"
    return b"".join(
        f"{name} {each['dtype']} {each['shape']} ".encode() + each["data"] + b"\n"
        for name, each in sorted(tensors, key=lambda pair: pair[0].encode())
    )


def main() -> None:
    while length := sys.stdin.buffer.read(8):
        answer = verdict(sys.stdin.buffer.read(struct.unpack("<Q", length)[0]))
        sys.stdout.buffer.write(struct.pack("<Q", len(answer)) + answer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
