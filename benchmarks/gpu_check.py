"""All that a new GPU machine should be put through, within 8 minutes. It needs no network.

make gpu-check [FLAGS="--device cpu --out FOLDER"]

It writes gpu-check.json and gpu-check.log. A part that fails or runs out of time keeps what it has found so far, and
the others go on. `--device cpu` rehearses the command itself.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, TextIO

PARTS = Path(__file__).with_name("gpu_parts.py")
# The parts of a stage run side by side. It ends by this share of the time, and leaves what it does not use to the next.
STAGES = [(0.12, ["machine"]), (0.3, ["clocks"]), (0.6, ["examples"]), (0.98, ["tests", "corpus"])]
MOST_CORPUS_PROCESSES, CORES_FOR_EACH = 6, 2


class Part:
    def __init__(self, name: str, arguments: list[str], folder: Path) -> None:
        self.name = name
        self._records, self._log = (Path(tempfile.mkstemp(dir=folder)[1]) for _ in range(2))
        command = [sys.executable, "-u", str(PARTS), name, str(self._records), *arguments]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)

    def finish(self, deadline: float, log: TextIO) -> tuple[str, list[dict[str, Any]]]:
        try:
            ending = "crashed" if self._process.wait(max(0.0, deadline - time.monotonic())) else "finished"
        except subprocess.TimeoutExpired:
            ending = "out of time"
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # its sandboxes end with it
        self._process.wait()
        log.write(f"==== {self.name}: {ending}\n{self._log.read_text(errors='replace')}\n")
        log.flush()
        return ending, [json.loads(line) for line in self._records.read_text().split("\n")[:-1]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--seconds", type=float, default=470)
    parser.add_argument("--only", nargs="+", choices=[name for _, names in STAGES for name in names])
    args = parser.parse_args()
    os.environ["KERNELGATE_DEVICE"] = args.device
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PARTS.parents[1]), os.environ.get("PYTHONPATH")]))
    shards = max(1, min(MOST_CORPUS_PROCESSES, len(os.sched_getaffinity(0)) // CORES_FOR_EACH - 1))
    args.out.mkdir(parents=True, exist_ok=True)

    started, results = time.monotonic(), {}
    with tempfile.TemporaryDirectory() as folder, (args.out / "gpu-check.log").open("w") as log:
        for share, names in STAGES:
            counts = {name: shards if name == "corpus" else 1 for name in names if name in (args.only or names)}
            parts = [Part(name, [str(at), str(n)], Path(folder)) for name, n in counts.items() for at in range(n)]
            for part in parts:
                ending, records = part.finish(started + (1 if args.only else share) * args.seconds, log)
                result = results.setdefault(part.name, {"ending": "finished", "records": []})
                result["ending"] = result["ending"] if ending == "finished" else ending
                result["records"] += records
            for name in counts:
                right = [record["ok"] for record in results[name]["records"]]
                print(f"{name:<10}{results[name]['ending']:<13}{sum(right)} of {len(right)} as expected", flush=True)
            summary = {"device": args.device, "seconds": round(time.monotonic() - started), "parts": results}
            (args.out / "gpu-check.json").write_text(json.dumps(summary, indent=1))
    is_sound = (
        result["ending"] != "crashed" and result["records"] and all(record["ok"] for record in result["records"])
        for result in results.values()
    )
    return int(not all(is_sound))


if __name__ == "__main__":
    sys.exit(main())
