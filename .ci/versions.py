"""Prints pip constraints for the action: the repository's own torch and Triton stay, and else the tested ones come."""

import re
from importlib import metadata
from pathlib import Path

PACKAGES = ("torch", "triton")


def main() -> None:
    own = {each.name.lower(): each.version for each in metadata.distributions() if each.name.lower() in PACKAGES}
    pins = (Path(__file__).parents[1] / "requirements.txt").read_text()
    tested = dict(re.findall(rf"(?m)^({'|'.join(PACKAGES)})==([\w.]+)", pins))
    # A CUDA build of torch names the one Triton that goes with it.
    chooses_triton = "torch" in own and any(need.startswith("triton") for need in metadata.requires("torch") or [])
    for name, version in (own if "triton" in own or chooses_triton else tested | own).items():
        print(f"{name}=={version}")


if __name__ == "__main__":
    main()
