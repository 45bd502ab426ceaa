"""Protobuf messages made by hand, for files that no library would write."""


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *values):
    """One integer, or a message or text that is joined from its parts."""
    if len(values) == 1 and isinstance(values[0], int):
        return varint(number << 3) + varint(values[0])
    data = b"".join(each.encode() if isinstance(each, str) else each for each in values)
    return varint(number << 3 | 2) + varint(len(data)) + data
