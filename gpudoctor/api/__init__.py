"""The functions and classes of `gpudoctor.__all__` that are not part of the model."""
