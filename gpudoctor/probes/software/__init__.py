"""What tries the job's software beyond torch, in its own interpreter, from Python 3.8 on."""
