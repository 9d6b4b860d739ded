"""What a site's policy expects of a node."""
