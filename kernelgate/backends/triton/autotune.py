"""`triton.autotune` without timing. The case's turn picks the winner, so every config gets checked, repeatably.

On a GPU the first call for a key tries the configs on the caller's own buffers, and later calls do not. Kernels can
be wrong in either (no `reset_to_zero`, or relying on it), so even turns behave as first calls and odd turns as later.
"""

from contextlib import ExitStack
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from kernelgate.backends import watch
from kernelgate.backends.triton import launches

MAX_TRIALS = 4  # more would show nothing new: each config is the winner of some case
DROPPED_BY_THE_TUNER = (OutOfResources, CompileTimeAssertionFailure, PTXASError)


def launch_config(tuner: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if config.pre_hook is not None:
        config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
    tuner.best_config = config
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def candidates(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)


def run_in_turn(self: Any, trials: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    now = watch.current
    configs = candidates(self, args, kwargs)
    now.configs = max(now.configs, len(configs))
    first = now.turn // 2 % len(configs)
    configs = configs[first:] + configs[:first]
    if trials and len(self.configs) > 1 and now.turn % 2 == 0 and self not in now.tuned:
        now.tuned.add(self)
        self.do_bench = lambda call, quantiles: (call(), [0.0] * len(quantiles))[1]
        try:
            for config in configs[:trials]:
                self._bench(*args, config=config, **kwargs)
        finally:
            del self.do_bench
        self.pre_hook(self.nargs | kwargs | configs[0].all_kwargs(), reset_only=True)
    for config in configs[:-1]:
        try:
            return launch_config(self, config, args, kwargs)
        except DROPPED_BY_THE_TUNER:
            continue
    return launch_config(self, configs[-1], args, kwargs)


def install(trials: int = MAX_TRIALS, patches: ExitStack | None = None) -> None:
    launches.replace("Autotuner", lambda self, *args, **kwargs: run_in_turn(self, trials, args, kwargs), patches)
