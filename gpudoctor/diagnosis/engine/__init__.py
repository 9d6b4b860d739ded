"""Asking every subject, and making a report of the answers. It knows no subject by name."""
