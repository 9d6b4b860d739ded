"""Loading the driver's libraries for video and graphics, as a program would find them."""

from __future__ import annotations

import ctypes
import os
import re
from glob import escape, glob

from gpudoctor.probes.libraries import loaded_path
from gpudoctor.probes.records import Media, MediaLibrary
from gpudoctor.workers.server import calling

_EGL_FOLDERS = "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"


def read(media: Media) -> None:
    media.capabilities = os.environ.get("NVIDIA_DRIVER_CAPABILITIES")
    names = {
        "NVDEC": "libnvcuvid.so.1",
        "NVENC": "libnvidia-encode.so.1",
        "EGL": _named_in(_egl_files()),
        "Vulkan": _named_in(_vulkan_files()),
    }
    media.libraries = [_load(part, name) for part, name in names.items()]


def _load(part: str, name: str | None) -> MediaLibrary:
    if name is None:
        return MediaLibrary(part=part, name=None)
    calling(f"loading {name}")
    try:
        ctypes.CDLL(name)
    except OSError as error:
        return MediaLibrary(part=part, name=name, error=str(error)[:300])
    path = loaded_path(os.path.basename(name).partition(".so")[0] + ".so")
    return MediaLibrary(part=part, name=name, path=path)


def _egl_files() -> list[str]:
    """As in libglvnd's icd_enumeration.md."""
    if named := os.environ.get("__EGL_VENDOR_LIBRARY_FILENAMES"):
        return named.split(":")
    return _files_in(os.environ.get("__EGL_VENDOR_LIBRARY_DIRS", _EGL_FOLDERS).split(":"))


def _vulkan_files() -> list[str]:
    """As in the Vulkan loader's LoaderDriverInterface.md. An entry may be a file or a folder."""
    variable = os.environ.get
    places = (variable("VK_DRIVER_FILES") or variable("VK_ICD_FILENAMES") or "").split(":")
    if not any(places):
        bases = [
            variable("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"),
            *(variable("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"),
            "/etc",
            variable("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"),
            *(variable("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":"),
        ]
        places = variable("VK_ADD_DRIVER_FILES", "").split(":")
        places += (f"{base}/vulkan/icd.d" for base in bases)
    return [*places, *_files_in(places)]


def _files_in(folders: list[str]) -> list[str]:
    return [file for one in folders if one for file in sorted(glob(f"{escape(one)}/*.json"))]


def _named_in(vendor_files: list[str]) -> str | None:
    """NVIDIA's library in the first file that has one. A 32-bit one has a file of its own."""
    for file in vendor_files:
        if os.path.isfile(file) and os.access(file, os.R_OK) and not re.search(r"i[36]86", file):
            with open(file, errors="replace") as text:
                found = re.search(r'"library_path"\s*:\s*"([^"]*_nvidia\.so[^"]*)"', text.read())
            if found:
                name = found[1]
                return os.path.join(os.path.dirname(file), name) if "/" in name else name
    return None
