"""Code that runs in workers, where it may hang or crash.

A probe's first parameter stands for an object of the model. Each field that the probe sets is sent
to the parent at once, and so outlasts a hang or a crash. Fields cannot be read back.
"""
