"""Code that runs in workers, where it may hang or crash.

Probes send plain JSON values named after the model's fields. They do not import the model, which
would add to every worker's start-up; the parent checks each value against its field's type.
"""
