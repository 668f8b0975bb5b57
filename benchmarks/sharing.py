"""LoRA training beside one busy process, against its time alone."""

import subprocess
import sys

from benchmarks.harness import Options, Row, side
from benchmarks.training import write_rows_of


def measure(options: Options) -> list[Row]:
    seconds = []
    for name in ("alone", "beside"):
        (options.scratch / name).mkdir()
        count = write_rows_of(options, options.scratch / name)
        with subprocess.Popen([sys.executable, "-c", "while True: pass" if name == "beside" else ""]) as other:
            try:
                seconds.append(side("training", "ours", {"folder": str(options.scratch / name)})["seconds"])
            finally:
                other.kill()
    alone, beside = seconds
    work, slower = f"LoRA training, {count} rows, beside a busy process", beside / alone
    return [Row(work, f"alone, {alone:.0f} s", f"{beside:.0f} s", f"{slower:.2f}x the time", "2.5x", slower <= 2.5)]
