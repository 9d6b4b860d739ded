"""Schedulers whose idea of a node's GPUs is not what the node has, or what a job asks for."""

from gpudoctor.catalog.messages.entry import Decider, Entry, Phrase

MESSAGES = {
    "gres-count": Entry(
        # sinfo cuts a reason after 20 characters.
        Phrase(
            "count repor",
            after=r"gres/gpu[:a-z0-9]{0,24}",
            example="gres/gpu count reported lower than configured (3 < 4)",
        ),
        "gres/gpu count too low",
        suspects=("gpu-missing", "scheduler-misconfigured"),
        decided_by=Decider(
            "nvidia-smi -L; sudo slurmd -G",
            "Slurm finds fewer GPUs than it is configured with. If the first of these lists them "
            "all, on that node, then correct gres.conf, as after a change of MIG layout:",
        ),
    ),
    "gres-differs": Entry(
        *("gres/gpu: Count changed on node", "autodetected GPUs are being ignored"),
        *("Ignoring file-less GPU", "Invalid GRES record for gpu"),
        "lib when Slurm was configured",
        fault="scheduler-misconfigured",
        meaning="Slurm's configuration does not describe the GPUs that the node has.",
    ),
    "request-unmet": Entry(
        *("Invalid generic resource (gres) specification", "Invalid Trackable RESource"),
        "Requested node configuration is not available",
        Phrase(
            "No available node types can fulfill resource request",
            r".{0,80}gpu",
            example="No available node types can fulfill resource request {'GPU': 1.0}.",
        ),
        fault="scheduler-misconfigured",
        meaning="The scheduler knows of no node that has what the job asks for.",
        is_a_symptom=True,
    ),
}
