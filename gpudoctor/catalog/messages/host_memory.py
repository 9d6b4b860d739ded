"""The host's memory running out. A bare SIGKILL is read with the job's other endings."""

from gpudoctor.catalog.messages.entry import Entry, Phrase

MESSAGES = {
    "host-memory": Entry(
        Phrase("oom_kill event", after=r"detected\d{1,6}", example="Detected 1 oom_kill event"),
        "Exceeded job memory limit",
        "TERM_MEMLIMIT",
        "exceeded MEM usage hard limit",
        "State: OUT_OF_MEMORY",
        "State=OUT_OF_MEMORY",
        "OutOfMemoryError: Java heap space",
        Phrase(
            "srun: error:",
            r".{0,80}?:outofmemory",
            example="srun: error: n1: task 0: Out Of Memory",
        ),
        Phrase("OOMKilled", r"(?![:=]false)", example="Reason: OOMKilled"),
        "The node was low on resource: memory",
        "due to the node running low on memory",
        "killed due to memory pressure (OOM)",
        "Your session crashed after using all available RAM",
        "model requires more system memory",
        "std::bad_alloc: std::bad_alloc",
        "throwing an instance of 'std::bad_alloc",
        "ArrayMemoryError",
        "MemoryError: Unable to allocate",
        "OSError: [Errno 12] Cannot allocate memory",
        Phrase(
            "unable to mmap",
            r"\d{7,}bytesfromfile.{0,300}?cannotallocatememory",
            example="unable to mmap 9976570520 bytes from file <a>: Cannot allocate memory",
        ),
        Phrase(
            "DefaultCPUAllocator:",
            r"(?:cantallocate|notenough)",
            example="DefaultCPUAllocator: can't allocate memory",
        ),
        fault="host-oom",
        about_gpus=False,
    ),
    "oom-killer": Entry(
        Phrase(
            "out of memory: Kill",
            r"(?:ed)?process\d+\((?P<victim>[^)]{1,20})\)|",
            example="Out of memory: Killed process 77 (python3)",
        ),
        Phrase(
            "unit has been killed by the OOM killer",
            example="A process of this unit has been killed by the OOM killer.",
        ),
        meaning="The kernel ended a process, because the host's memory had run out.",
        about_gpus=False,
    ),
}
