"""Text in and out: decoding, units, terminals, secrets, and the prefixes of a log's lines."""
