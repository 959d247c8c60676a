"""Time and peak memory of loading CSV files of 50 columns: python benchmarks/large_tables.py [ROWS ...]

Each load runs in a new process. Start-up is that process's peak after its imports.
"""

import argparse
import logging
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

COLUMNS, ROWS_AT_ONCE, MIB = 50, 10_000, 2**20


def write_table(path: Path, rows: int, untidy: bool) -> None:
    rng = np.random.default_rng(0)
    separator = ";" if untidy else ","
    names = ["id"] * untidy + [f"x{column}" for column in range(COLUMNS)]
    row_format = separator.join(["%.6f"] * COLUMNS) + separator * untidy + "\n"
    with path.open("w") as file:
        file.write(separator.join(names) + "\n")
        for start in range(0, rows, ROWS_AT_ONCE):
            block = rng.normal(size=(min(ROWS_AT_ONCE, rows - start), COLUMNS))
            if untidy:
                block[rng.random(block.shape) < 0.01] = np.nan
            for number, row in enumerate(block.tolist(), start):
                line = row_format % tuple(row)
                file.write(f"{number:07};" + line.replace(".", ",").replace("nan", "") if untidy else line)


def peak_bytes() -> int:
    """From Linux's /proc: getrusage would include the parent's peak."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path, untidy: bool) -> tuple[float, int, int]:
    from iwae.data.readers.load import load_dataset

    logging.getLogger("iwae").setLevel(logging.WARNING)
    start_up, started = peak_bytes(), time.process_time()
    load_dataset(path, id_column="id" if untidy else None)
    return time.process_time() - started, start_up, peak_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--untidy", action="store_true", help="semicolons, decimal commas, ids and missing cells")
    arguments = parser.parse_args()
    print("| Rows | File, MiB | CPU seconds | Start-up, MiB | Peak above it, MiB | Times the float32 array |")
    print("|---|---|---|---|---|---|")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            path = Path(folder) / "table.csv"
            write_table(path, rows, arguments.untidy)
            seconds, start_up, peak = pool.submit(measure, path, arguments.untidy).result()
            print(
                f"| {rows:,} | {path.stat().st_size / MIB:.0f} | {seconds:.1f} | {start_up / MIB:.0f} | "
                f"{(peak - start_up) / MIB:.0f} | {(peak - start_up) / (4 * rows * COLUMNS):.1f} |"
            )


if __name__ == "__main__":
    main()
