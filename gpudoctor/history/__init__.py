"""What earlier checks saw, kept in files where the user or a hook asks for it."""
