"""What is known of kernels without a clock, in words."""

from collections import defaultdict

from kernelgate.model.kernels import CompiledKernel

Facts = dict[str, str]


def describe_bytes(size: int) -> str:
    power = min(3, max(0, size.bit_length() - 1) // 10)
    value = size / 1024**power
    return f"{value:.{0 if value >= 10 or not power else 1}f} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def facts(kernels: list[CompiledKernel]) -> dict[str, Facts]:
    """For each kernel, the worst of its variants, and the traffic of its largest launch."""
    by_name = defaultdict(list)
    for kernel in kernels:
        by_name[kernel.name].append(kernel)
    return {name: _facts(variants) for name, variants in by_name.items()}


def _facts(variants: list[CompiledKernel]) -> Facts:
    found = {
        "registers": str(max(each.registers for each in variants)),
        "spilled": describe_bytes(max(each.spilled_bytes for each in variants)),
        "shared memory": describe_bytes(max(each.shared_bytes for each in variants)),
    }
    if shares := [each.occupancy for each in variants if each.occupancy is not None]:
        found["occupancy"] = f"{min(shares):.0%}"
    if traffic := max(variants, key=lambda each: each.weight).traffic:
        found["bytes moved"] = f"{traffic.moved_bytes / max(1, traffic.least_bytes):.2f}x the least"
        found["uncoalesced"] = f"{traffic.uncoalesced:.0%}"
        found["bank conflicts"] = f"{traffic.bank_conflicts:.0%}"
    return found


def described(kernels: list[CompiledKernel]) -> list[str]:
    return [
        f"{name}: {', '.join(f'{what} {value}' for what, value in found.items())}"
        for name, found in facts(kernels).items()
    ]


def changes(kernels: list[CompiledKernel], earlier: list[CompiledKernel]) -> list[str]:
    """A line for each kernel that differs."""
    now, before, lines = facts(kernels), facts(earlier), []
    for name, found in now.items():
        was = before.get(name, {})
        parts = [f"{what} {was[what]} -> {value}" for what, value in found.items() if was.get(what, value) != value]
        lines += [f"{name}: {', '.join(parts) or 'new'}"] if parts or not was else []
    return lines + [f"{name}: removed" for name in before if name not in now]
