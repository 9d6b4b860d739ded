"""The one door through which outside text enters a report."""

from dataclasses import is_dataclass
from typing import Any

from gpudoctor.text.secrets import mask_secrets

_SHORTEST = 7  # as in _pwd=ab


def mask_all(record: Any) -> Any:
    """Mask the secrets in every text of a record, in place. Returns it."""
    if isinstance(record, str):
        masked = mask_secrets(record) if len(record) >= _SHORTEST else record
        return record if masked == record else masked
    if isinstance(record, list):
        record[:] = map(mask_all, record)
    elif isinstance(record, dict):
        record.update({key: mask_all(item) for key, item in record.items()})
    elif is_dataclass(record):
        mask_all(vars(record))
    return record
