"""Responses that are copied once on their way from the socket."""

from kafka.protocol import parser


def copy_responses_once() -> None:
    """For the whole process."""
    parser.KafkaBytes = _Frame


class _Frame:
    """A response as it arrives. The library's own copies each byte four times, and this once."""

    def __init__(self, size: int) -> None:
        self._size, self._at = size, 0
        self._parts: list[bytes] = []

    def __len__(self) -> int:
        return self._size

    def tell(self) -> int:
        return self._at

    def write(self, data: bytes) -> None:
        if not self._at:  # the frame that holds a response's length is used again
            self._parts = []
        self._parts.append(data)
        self._at += len(data)

    def seek(self, at: int) -> None:
        self._parts, self._at = [b"".join(self._parts)], at

    def read(self, size: int | None = None) -> bytes | memoryview:
        start, self._at = self._at, self._size if size is None else self._at + size
        return (
            memoryview(self._parts[0])[start:] if size is None else self._parts[0][start : self._at]
        )
