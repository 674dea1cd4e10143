/* Run-time choice among the builds of each kernel. All builds give the same bits. */
#ifndef SL_CPU_H
#define SL_CPU_H

#include <stdbool.h>

typedef enum { SL_CPU_BASELINE, SL_CPU_AVX2, SL_CPU_AVX512, SL_N_CPUS } sl_cpu;

const char *sl_cpu_name(sl_cpu cpu);
bool sl_cpu_supported(sl_cpu cpu);
/* The path that STREAMLEARN_CPU names, if this machine has it; otherwise the widest. */
sl_cpu sl_cpu_chosen(void);

#define SL_INLINE static inline __attribute__((always_inline))
#define SL_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define SL_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Heads the definition of a public function in kernels/, which is compiled once per target:
 *
 *     SL_KERNEL(float, sl_sum, (const float *x, size_t n), (x, n)) { ... }
 *
 * The baseline build also defines plain sl_sum(), which calls the chosen target's version. */
#if defined(SL_TARGET_avx512)
#define SL_KERNEL(type, name, parameters, arguments) type name##_avx512 parameters
#elif defined(SL_TARGET_avx2)
#define SL_KERNEL(type, name, parameters, arguments) type name##_avx2 parameters
#elif defined(SL_HAS_WIDE_TARGETS) /* by setup.py, if it compiles the two above */
#define SL_KERNEL(type, name, parameters, arguments)                                               \
    type name##_baseline parameters, name##_avx2 parameters, name##_avx512 parameters;             \
    type name parameters {                                                                         \
        const sl_cpu cpu = sl_cpu_chosen();                                                        \
        return (cpu == SL_CPU_AVX512 ? name##_avx512                                               \
                : cpu == SL_CPU_AVX2 ? name##_avx2                                                 \
                                     : name##_baseline) arguments;                                 \
    }                                                                                              \
    type name##_baseline parameters
#else
#define SL_KERNEL(type, name, parameters, arguments) type name parameters
#endif

#endif
