"""Applying the rules: findings, checks, what was not checked, and the verdict."""
