"""Looking at what a definition compiles to."""


def kernels(fd, inputs, device=None):
    """The kernels that these inputs launch. The definition must have been executed."""
    return fd.fec._executor.resolve(inputs, device).plan.kernels


def schedulers(fd, inputs, device=None):
    return [kernel.scheduler for kernel in kernels(fd, inputs, device)]
