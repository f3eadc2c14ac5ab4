def damaged(data, rng):
    """`data` with a bit flipped, or bytes replaced, removed, added or cut off. Never the same."""
    while True:
        changed = bytearray(data)
        for _ in range(rng.choice([1, 1, 1, 4])):
            at, size = rng.randrange(len(changed) + 1), rng.choice([1, 1, 2, 8])
            kind = rng.choices(["flip", "fill", "remove", "add", "cut"], [6, 6, 1, 1, 1])[0]
            if kind == "flip" and at < len(changed):
                changed[at] ^= 1 << rng.randrange(8)
            elif kind == "fill":
                changed[at : at + size] = bytes([rng.choice([0, 1, 0x7F, 0x80, 0xFF])]) * size
            elif kind == "remove":
                del changed[at : at + size]
            elif kind == "add":
                changed[at:at] = rng.randbytes(size)
            else:
                del changed[at:]
        if changed != data:
            return bytes(changed)
