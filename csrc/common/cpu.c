#include "common/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

const char *sl_cpu_name(sl_cpu cpu) {
    static const char *const names[SL_N_CPUS] = {"baseline", "avx2", "avx512"};
    return names[cpu];
}

bool sl_cpu_supported(sl_cpu cpu) {
#ifdef SL_HAS_WIDE_TARGETS
#define HAS __builtin_cpu_supports
    const bool avx2 = HAS("avx2") && HAS("bmi") && HAS("bmi2") && HAS("popcnt");
    if (cpu == SL_CPU_AVX2) return avx2;
    if (cpu == SL_CPU_AVX512)
        return avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") &&
               HAS("avx512vl") && HAS("avx512vbmi2");
#endif
    return cpu == SL_CPU_BASELINE;
}

static sl_cpu choose(void) {
    const char *wanted = getenv("STREAMLEARN_CPU");
    sl_cpu widest = SL_CPU_BASELINE;
    for (sl_cpu cpu = 0; cpu < SL_N_CPUS && sl_cpu_supported(cpu); cpu++) {
        if (wanted && !strcmp(wanted, sl_cpu_name(cpu))) return cpu;
        widest = cpu;
    }
    return widest;
}

sl_cpu sl_cpu_chosen(void) {
    static _Atomic sl_cpu chosen = SL_N_CPUS;
    if (chosen == SL_N_CPUS) chosen = choose();
    return chosen;
}
