"""Code that runs inside the job's interpreter. It imports nothing of gpudoctor's, or of torch's."""
