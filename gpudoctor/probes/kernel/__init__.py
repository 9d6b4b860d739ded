"""The kernel's side of the driver: modules, device nodes, their holders and the log."""
