"""What earlier checks saw: sightings, episodes and GPUs that keep failing."""
