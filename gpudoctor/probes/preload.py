"""Importing a probe's module before it is called for."""


def load(_: object, module: str) -> None:
    __import__(f"gpudoctor.probes.{module}")
