"""The guest that compiles. Each build gets a new one, so what it returns depends on its request alone."""

from pathlib import Path

from kernelgate.backends import builds
from kernelgate.protocol.builds import BuildExtension, BuildLibrary, Built, PrecompileHeaders
from kernelgate.sandbox.channel import Channel


class BuilderGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        pass

    def library(self, request: BuildLibrary) -> Built:
        return builds.here(request)

    def extension(self, request: BuildExtension) -> Built:
        return builds.here(request)

    def headers(self, request: PrecompileHeaders) -> Built:
        return builds.here(request)
