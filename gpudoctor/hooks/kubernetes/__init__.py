"""The agent that a DaemonSet runs on each node."""
