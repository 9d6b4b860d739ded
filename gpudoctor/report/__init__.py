"""Showing and saving reports."""
