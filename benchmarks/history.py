"""Time and peak memory of reading 1-minute history for 50 tags, beside plain pandas.read_csv.

python benchmarks/history.py [--years 1 10]
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from denox_shared.history import read_history
from denox_shared.site import Site

TAGS = [f"tag{n}" for n in range(50)]
ROWS_A_YEAR = 525_600
CHUNK = ROWS_A_YEAR // 10
FORMS = {
    "plain": "ISO stamps, commas",
    "untidy": "local day-first stamps, semicolons, decimal commas, status words",
}


def write(path: Path, form: str, rows: int) -> None:
    random = np.random.default_rng(0)
    separator = "," if form == "plain" else ";"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with path.open("wb") as file:
        file.write(f"{separator.join(['time', *TAGS])}\n".encode())
        for first in range(0, rows, CHUNK):
            stamps = pa.array(1_420_070_400 + 60 * np.arange(first, first + CHUNK), pa.timestamp("s", "UTC"))
            columns = [pa.array(random.normal(300, 40, CHUNK).round(3)) for _ in TAGS]
            if form == "plain":
                stamps = pc.strftime(stamps, "%Y-%m-%dT%H:%M:%SZ")
            else:
                stamps = pc.strftime(stamps.cast(pa.timestamp("s", "Europe/Berlin")), "%d/%m/%Y %H:%M:%S")
                texts = (pc.replace_substring(column.cast(pa.string()), ".", ",") for column in columns)
                columns = [pc.if_else(random.random(CHUNK) < 0.001, "I/O Timeout", text) for text in texts]
            pyarrow.csv.write_csv(pa.table([stamps, *columns], names=["time", *TAGS]), file, options)


def measure(reader: str, path: Path, form: str) -> tuple[int, float, float, float]:
    """Rows, seconds, CPU seconds and peak MB. It runs in a process of its own."""
    keys = {
        "name": "benchmark",
        "timezone": "Europe/Berlin",
        "cycle": "60s",
        "tags": {tag: {} for tag in TAGS},
    }
    start, cpu = time.perf_counter(), time.process_time()
    if reader == "denox":
        rows = len(read_history([path], Site.model_validate(keys)))
    elif form == "plain":
        rows = len(pd.read_csv(path, parse_dates=["time"]))
    else:
        rows = len(
            pd.read_csv(
                path, sep=";", decimal=",", na_values="I/O Timeout", parse_dates=["time"], dayfirst=True
            )
        )
    return (
        rows,
        time.perf_counter() - start,
        time.process_time() - cpu,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=float, nargs="+", default=[1, 10], help="in steps of 0.1")
    print("| File | Years | MB | Reader | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.csv")
        for form, description in FORMS.items():
            for years in parser.parse_args().years:
                rows = CHUNK * round(years * 10)
                write(path, form, rows)
                for reader in ("denox", "pandas.read_csv"):
                    with ProcessPoolExecutor(1, get_context("spawn")) as process:
                        read, seconds, cpu, peak = process.submit(measure, reader, path, form).result()
                    assert read == rows
                    size = path.stat().st_size / 1e6
                    print(
                        f"| {description} | {years:g} | {size:.0f} | {reader} | {seconds:.1f} | {cpu:.1f} "
                        f"| {peak:.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
