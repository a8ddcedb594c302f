"""The benchmarks' input files. Each is generated once, from a fixed seed, and cached in data/."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DIRECTORY = Path(__file__).resolve().parent / "data"
# The Collaborative International Dictionary of English, from Debian's package dict-gcide.
DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
QUICK_DIVISOR = 6  # The inputs of a quick run are this many times smaller.


def join_fields(*fields, separator=" "):
    """Return one line for each row of `fields`, which are arrays or constant strings."""
    texts = [
        field if isinstance(field, str) else pa.array(field).cast("string") for field in fields
    ]
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*texts, separator), "", "\n")
    return lines.buffers()[2].to_pybytes()[: pc.sum(pc.binary_length(lines)).as_py()]


def generate_words(rng, count, width):
    codes = rng.integers(97, 123, (count, width), np.uint8)
    return pa.array(codes.view(f"S{width}").ravel())


def read_dictionary():
    if not DICTIONARY.exists():
        raise SystemExit(f"{DICTIONARY} does not exist. Run `apt-get install dict-gcide`.")
    return gzip.decompress(DICTIONARY.read_bytes()).decode("latin-1").encode() + b"\n"


def generate_english(_, divisor):
    return read_dictionary() * (6 // divisor)


def generate_english_sixth(_, divisor):
    text = read_dictionary()
    return text[: text.rindex(b"\n", 0, len(text) // divisor) + 1]


def generate_tiny(*_):
    return read_dictionary()[:1024]


def generate_documents(_, divisor):
    """Return lines that each have a document id, a tab and forty lines of the dictionary."""
    lines = generate_english(None, divisor).replace(b"\t", b" ").split(b"\n")
    texts = (b" ".join(lines[start : start + 40]) for start in range(0, len(lines), 40))
    return b"".join(b"%d\t%s\n" % document for document in enumerate(texts))


def generate_citations(rng, divisor):
    citing = np.sort(rng.integers(2_200_000 // divisor, size=16_000_000 // divisor) + 3_800_000)
    return join_fields(citing, rng.integers(4_000_000 // divisor, size=len(citing)) + 1_000_000)


def generate_citation_lists(rng, divisor):
    sizes = rng.integers(1, 14, 3_900_000 // divisor)
    cited = pa.array(rng.integers(1_000_000, 5_000_000, sizes.sum())).cast("string")
    lists = pa.ListArray.from_arrays(np.append(0, sizes.cumsum()), cited)
    return join_fields(rng.permutation(len(sizes)) + 1_000_000, pc.binary_join(lists, ","))


def generate_pipes(rng, divisor):
    count = 4_500_000 // divisor
    fields = np.arange(count), generate_words(rng, count, 12), generate_words(rng, count, 20)
    return join_fields(*fields, rng.integers(0, 99_999, count), separator="||")


def generate_records(rng, divisor):
    count = 2_500_000 // divisor
    return join_fields(generate_words(rng, count, 10), generate_words(rng, count, 88))


def generate_sales(rng, divisor):
    """Return customer (C) and order (O) records in one file."""
    count = 700_000 // divisor
    customers = join_fields("C", rng.permutation(count), generate_words(rng, count, 24))
    buyers = rng.integers(0, count, 6_500_000 // divisor)
    return customers + join_fields("O", buyers, generate_words(rng, len(buyers), 25))


def generate_readings(rng, divisor):
    count = 8_000_000 // divisor
    sensors = pc.binary_join_element_wise(
        "sensor", pa.array(rng.integers(0, 50_000, count)).cast("string"), "-"
    )
    return join_fields(
        sensors, rng.permutation(count) + 1_700_000_000, rng.integers(0, 99_999, count)
    )


def generate_links(rng, divisor):
    return join_fields(*rng.integers(0, 200_000 // divisor, (2, 2_000_000 // divisor)))


def ensure_input_file(generate, is_quick=False):
    """Return the path of the file that `generate` produces, creating it if necessary."""
    divisor, suffix = (QUICK_DIVISOR, "-quick") if is_quick else (1, "")
    path = DIRECTORY / f"{generate.__name__.removeprefix('generate_')}{suffix}.txt"
    if not path.exists():
        DIRECTORY.mkdir(exist_ok=True)
        path.with_suffix(".tmp").write_bytes(generate(np.random.default_rng(1), divisor))
        path.with_suffix(".tmp").rename(path)
    return path


def write_small_files(directory, count):
    """Create `directory` with `count` files of thirty lines of the dictionary, about 1 KB each."""
    directory.mkdir()
    lines = read_dictionary().splitlines(keepends=True)
    for index in range(count):
        (directory / f"{index:05}.txt").write_bytes(b"".join(lines[index * 30 : index * 30 + 30]))
    return directory
