"""Where a node keeps what must outlive a reboot. The hooks make the folder, and a check never."""

import os

STATE_FOLDER = os.path.abspath(os.environ.get("GPUDOCTOR_STATE") or "/var/lib/gpudoctor")
NODE_HISTORY = f"{STATE_FOLDER}/history.db"


def record_files(history: str | None) -> list[str]:
    """The node's own record of failed tests, and one beside a history that lies elsewhere."""
    paths = [f"{STATE_FOLDER}/tests.json"] if os.path.isdir(STATE_FOLDER) else []
    is_elsewhere = history and os.path.dirname(history) != STATE_FOLDER
    if history and is_elsewhere and (os.path.isfile(history) or not os.path.exists(history)):
        paths.append(f"{history}.tests")
    return paths
