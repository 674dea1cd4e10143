"""Which builds of the kernels this machine can run."""

cdef extern from "common/cpu.h":
    ctypedef enum sl_cpu:
        SL_N_CPUS
    const char *sl_cpu_name(sl_cpu)
    bint sl_cpu_supported(sl_cpu)
    sl_cpu sl_cpu_chosen()


def supported():
    return [sl_cpu_name(cpu).decode() for cpu in range(SL_N_CPUS) if sl_cpu_supported(cpu)]


def chosen():
    return sl_cpu_name(sl_cpu_chosen()).decode()
