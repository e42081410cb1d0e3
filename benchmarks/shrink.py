"""Write a copy of at most 40 MB of the data that `gpu.sh` reads.

    python benchmarks/shrink.py DATA_DIR SMALL_DIR

CIFAR-10 is re-encoded as quality-92 JPEG, which every leaderboard computed from it notes.
"""

import io
import shutil
import sys
from pathlib import Path

import pyarrow as pa
from PIL import Image
from pyarrow import parquet

MAX_BYTES = 40_000_000


def encode_jpeg(cell: dict[str, bytes]) -> dict[str, bytes]:
    stream = io.BytesIO()
    # Parquet compresses the default Huffman tables, which all images share, better than tuned ones.
    Image.open(io.BytesIO(cell["bytes"])).save(stream, "JPEG", quality=92)
    return {"bytes": stream.getvalue()}


if __name__ == "__main__":
    source_directory, target_directory = map(Path, sys.argv[1:])
    if not (files := list((source_directory / "cifar10").rglob("*.parquet"))):
        raise SystemExit(f"{source_directory / 'cifar10'} has no Parquet files.")
    (target_directory / "cifar10").mkdir(parents=True)
    for file in files:
        table = parquet.read_table(file)
        columns = {
            "img": [encode_jpeg(cell) for cell in table["img"].to_pylist()],
            "label": table["label"],
        }
        parquet.write_table(
            pa.table(columns), target_directory / "cifar10" / file.name, compression="zstd"
        )
    for subdirectory in ("TU/PROTEINS", "stsb"):
        shutil.copytree(
            source_directory / subdirectory,
            target_directory / subdirectory,
            copy_function=shutil.copyfile,
        )
    byte_count = sum(file.stat().st_size for file in target_directory.rglob("*") if file.is_file())
    print(f"{target_directory} has {byte_count:,} bytes.")
    if byte_count > MAX_BYTES:
        raise SystemExit(f"That exceeds the limit of {MAX_BYTES:,} bytes.")
