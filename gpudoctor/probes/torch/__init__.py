"""What runs in the job's own interpreter, from Python 3.8 on."""
