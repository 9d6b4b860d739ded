"""Importing probes before they are called for."""


def load(_: object, modules: "list[str]") -> None:
    for module in modules:
        __import__(f"gpudoctor.probes.{module}")
