"""Conclusions that several rules draw from the evidence."""
