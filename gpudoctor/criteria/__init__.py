"""Judgements that collection and diagnosis must share. No I/O."""
