"""The host probes. Every check calls `read` in each module here, so none may touch the driver."""
