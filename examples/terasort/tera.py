import base64
import hashlib
import zlib


def generate(number):
    prefix = base64.b64encode(hashlib.md5(b"%d" % number).digest())[:10].decode()
    yield f"{prefix} {number:088}", None


class Summarise:
    """Checks that one input range is sorted, and emits its first and last record and checksum."""

    def __init__(self):
        self.file = self.first = self.last = None
        self.count = self.checksum = 0

    def __call__(self, line, ctx):
        if ctx.input_file != self.file:
            yield from self.close()
            self.file, self.first, self.count, self.checksum = ctx.input_file, line, 0, 0
        elif line < self.last:
            raise ValueError(f"Records are not sorted: {line!r} comes after {self.last!r}")
        self.last = line
        self.count += 1
        self.checksum += zlib.crc32(line.encode())

    def close(self):
        if self.count:
            yield ("all", self.file), (self.first, self.last, self.count, self.checksum)


def validate(_, ranges):
    """Check the order between `ranges`, which are sorted by file and then by input offset."""
    previous, records, checksum = "", 0, 0
    for first, last, count, part_checksum in ranges:
        if first < previous:
            raise ValueError(f"Records are not sorted: {first!r} comes after {previous!r}")
        previous, records, checksum = last, records + count, checksum + part_checksum
    yield "records", records
    yield "checksum", checksum
