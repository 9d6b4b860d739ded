"""What distributions call NVIDIA's kernel module."""

# A pattern for nvidia, nvidia-current, nvidia-current-open, nvidia-tesla-470 and nvidia_384.
NVIDIA_MODULE = r"nvidia(?:[-_](?:current|open|tesla|legacy|\d+x*))*"
