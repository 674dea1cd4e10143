"""Builds csrc/ into one static library and links each Cython module against it."""

import os
import shlex
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

# No fused multiply-add and no reordering, so that every CPU path rounds alike. The two
# -fno flags only drop errno and traps, which would keep loops from being vectorised.
C_FLAGS = [
    *("-std=gnu11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden", "-fopenmp-simd"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
]
if os.environ.get("STREAMLEARN_WERROR"):
    C_FLAGS.append("-Werror")
CYTHON_FLAGS, OPTIONS = ["-O2", "-g0"], {}

# With a list such as "address,undefined", `setup.py build` makes a whole package in a folder of
# its own, which .ci/sanitized runs. Less optimisation compiles much faster.
if SANITIZERS := os.environ.get("STREAMLEARN_SANITIZE"):
    checks = [f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all"]
    C_FLAGS += [*checks, "-O1", "-g1", "-w", "-fno-wrapv", "-fno-omit-frame-pointer"]
    CYTHON_FLAGS = [*checks, "-O0", "-g1"]
    folder = f"build/{SANITIZERS.replace(',', '-')}"
    OPTIONS = {"build": {"build_base": folder, "build_lib": f"{folder}/lib"}}

# Each file of csrc/*/kernels/ is compiled once per target; csrc/common/cpu.c chooses at run time.
AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "bw", "cd", "dq", "vl", "vbmi2"))]
TARGETS = {"baseline": []}
# A universal build for macOS compiles each file for Arm too, which refuses these flags.
if sysconfig.get_platform().endswith("x86_64") and "arm64" not in os.environ.get("ARCHFLAGS", ""):
    C_FLAGS.append("-DSL_HAS_WIDE_TARGETS")
    TARGETS |= {"avx2": AVX2, "avx512": [*AVX512, "-mprefer-vector-width=512"]}


def files(pattern):
    return sorted(str(path) for path in Path().glob(pattern))


def is_up_to_date(object_file):
    """Return whether an object is newer than its source and every header that it includes."""
    make_rule = object_file.with_suffix(".d")  # written by the compiler's -MMD
    if not make_rule.exists():
        return False
    _, prerequisites = make_rule.read_text().replace("\\\n", " ").split(": ", 1)
    return not newer_group(shlex.split(prerequisites), object_file, missing="newer")


class BuildWithCore(build_ext):
    """Compiles only the objects that are out of date, and then links the modules."""

    def build_extensions(self):
        jobs = [(source, "baseline") for source in files("csrc/*/*.c")]
        jobs += [(source, target) for source in files("csrc/*/kernels/*.c") for target in TARGETS]
        library = self.compiler.library_filename("core", output_dir=self.build_temp)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(self.compile_core, *zip(*jobs, strict=True)))
            if newer_group(objects, library):
                Path(library).unlink(missing_ok=True)  # ar would keep the members of an old build
                self.compiler.create_static_lib(objects, "core", self.build_temp)
            list(pool.map(self.build_module, self.extensions, repeat(library)))

    def compile_core(self, source, target):
        flags = [*C_FLAGS, *TARGETS[target], f"-DSL_TARGET_{target}"]
        return self.compile_source(source, target, flags)

    def build_module(self, extension, library):
        [source] = extension.sources
        objects = [self.compile_source(source, "module", CYTHON_FLAGS), library]
        # The compiler skips this step if the module is newer than both.
        self.compiler.link_shared_object(objects, self.get_ext_fullpath(extension.name))

    def compile_source(self, source, variant, flags):
        object_file = Path(self.build_temp, f"{variant}-{source.replace(os.sep, '-')}.o")
        if self.force or not is_up_to_date(object_file):
            object_file.unlink(missing_ok=True)  # so that a failed compilation is tried again
            folder = os.path.join(self.build_temp, variant)
            flags = [*flags, "-MMD", "-MF", str(object_file.with_suffix(".d"))]
            [built] = self.compiler.compile([source], folder, None, ["csrc"], extra_postargs=flags)
            os.replace(built, object_file)  # members of an archive need distinct names
        return str(object_file)


# Typed memoryviews bring half of a module's C code. One shared module holds it for all.
SHARED = "streamlearn._core.memoryviews"
MODULES = [
    Extension("*", ["streamlearn/_core/*.pyx"], include_dirs=["csrc"]),
    Extension(SHARED, []),
]

if __name__ == "__main__":  # Cython's worker processes may import this file again
    modules = cythonize(
        MODULES,
        nthreads=os.cpu_count(),
        build_dir="build/cython",
        language_level=3,
        shared_utility_qualified_name=SHARED,
    )
    setup(ext_modules=modules, cmdclass={"build_ext": BuildWithCore}, options=OPTIONS)
