"""The host's memory, processors and drives, and the PCIe path to each device."""
