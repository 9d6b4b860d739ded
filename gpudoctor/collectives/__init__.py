"""From each rank's counts of collectives to the ranks that hold the others up. No I/O."""
