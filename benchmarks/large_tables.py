"""Time and peak memory of reading and writing tables of 50 columns: python benchmarks/large_tables.py [ROWS ...]

Reading is all that `iwae impute` does before it trains. Writing turns values into text, and patches them into the gaps,
which are a tenth of the cells. Each size runs in a new process, and memory is counted above that process's start-up.
"""

import argparse
import logging
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS, ROWS_AT_ONCE, GAP_SHARE, MIB = 50, 10_000, 0.1, 2**20
FORMS = {"csv": ".csv", "untidy": ".csv", "parquet": ".parquet"}


def write_table(path: Path, rows: int, form: str) -> None:
    """`untidy` has semicolons, decimal commas, quoted ids with leading zeros, and NA for a gap."""
    rng = np.random.default_rng(0)
    names = [f"x{column}" for column in range(COLUMNS)]
    values = rng.normal(size=(rows, COLUMNS)).round(6)
    values[rng.random(values.shape, np.float32) < GAP_SHARE] = np.nan
    if form == "parquet":
        pd.DataFrame(values, columns=names).to_parquet(path)
        return
    separator = ";" if form == "untidy" else ","
    row_format = separator.join(["%.6f"] * COLUMNS) + "\n"
    with path.open("w") as file:
        file.write(separator.join(["id"] * (form == "untidy") + names) + "\n")
        for start in range(0, rows, ROWS_AT_ONCE):
            for number, row in enumerate(values[start : start + ROWS_AT_ONCE].tolist(), start):
                line = row_format % tuple(row)
                untidy = f'"{number:07}";' + line.replace(".", ",").replace("nan", "NA")
                file.write(untidy if form == "untidy" else line.replace("nan", ""))


def peak_bytes() -> int:
    """From Linux's /proc: getrusage would include the parent's peak."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path) -> tuple[float, float, int]:
    """The seconds to read and to write, and the memory. Random values stand in for the model's."""
    import torch

    from iwae.sheets.writing import with_guards, write_back
    from iwae.tables.opening import load_for_training
    from iwae.tables.space import Space

    logging.getLogger("iwae").setLevel(logging.ERROR)
    start_up, started, out = peak_bytes(), time.perf_counter(), path.with_stem("filled")
    _, table = load_for_training(path)
    read = time.perf_counter()
    filled = table.x.where(~table.x.isnan(), torch.randn(len(table.x), 1))
    patch = table.to_fill(None).patch(table.completed(filled), Space.of(table.columns, table.x[:100]))
    write_back(out, table.sheet, with_guards(patch, table.sheet.grid, out), table.labels)
    table.doubts(with_gaps=True)
    return read - started, time.perf_counter() - read, peak_bytes() - start_up


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--forms", nargs="+", choices=list(FORMS), default=list(FORMS))
    arguments = parser.parse_args()
    print("| Table | Rows | File, MiB | Reading, s | Writing, s | Memory, MiB |")
    print("|---|---|---|---|---|---|")
    for form in arguments.forms:
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                path = Path(folder) / f"table{FORMS[form]}"
                pool.submit(write_table, path, rows, form).result()
                reading, writing, memory = pool.submit(measure, path).result()
                size = path.stat().st_size / MIB
                print(f"| {form} | {rows:,} | {size:.0f} | {reading:.1f} | {writing:.1f} | {memory / MIB:.0f} |")


if __name__ == "__main__":
    main()
