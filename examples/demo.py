"""Start the service, submit right and wrong kernels over HTTP, print the verdicts and a leaderboard, and stop."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

KERNELGATE = str(Path(sys.executable).with_name("kernelgate"))
PASSED, FAILED = 0, 1
SUBMISSIONS = {
    "softmax": {"triton_rows.py": PASSED, "wrong_padding.py": FAILED, "cpu_fused.py": PASSED},
    "rms_norm": {"triton_fused.py": PASSED, "wrong_weight_gradient.py": FAILED, "cpu_closed_form.py": PASSED},
}
if shutil.which("c++"):
    SUBMISSIONS["rms_norm"]["cpu_extension.py"] = PASSED


def run(environment: dict[str, str], *arguments: str, expect: int = PASSED) -> None:
    print(f"$ kernelgate {' '.join(arguments)}", flush=True)
    status = subprocess.run([KERNELGATE, *arguments], env=environment, cwd=Path(__file__).parent.parent).returncode
    if status != expect:
        sys.exit(f"that exited with {status}, and {expect} was expected")


def main() -> None:
    # The demo brings its own service, whatever this shell is set up for.
    ours = ("KERNELGATE_DATABASE_URL", "KERNELGATE_BROKER_URL", "KERNELGATE_ADMIN_TOKEN")
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    environment["KERNELGATE_DEVICE"] = "cpu"  # the faster examples are CPU kernels
    serve = [KERNELGATE, "serve", "--port", "0"]
    with subprocess.Popen(serve, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            exports = next((line for line in server.stdout if "KERNELGATE_TOKEN=" in line), None)
            if exports is None:
                sys.exit("the service did not start")
            environment |= dict(re.findall(r"(KERNELGATE_\w+)=(\S+)", exports))
            for name, files in SUBMISSIONS.items():
                run(environment, "register", name, f"examples/{name}/reference.py")
                for file, status in files.items():
                    run(environment, "submit", name, f"examples/{name}/{file}", expect=status)
            run(environment, "leaderboard", "rms_norm", "--every")
        finally:
            server.terminate()
    print("\n`make serve` shows these results in a browser.")


if __name__ == "__main__":
    main()
