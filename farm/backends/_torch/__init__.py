"""The parts of the `torch` backend. Own kernels that ask for tensors use some of them too."""
