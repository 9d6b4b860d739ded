"""gpudoctor inside other programs: Slurm, GitHub Actions and pytest."""
