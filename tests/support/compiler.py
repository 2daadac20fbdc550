import subprocess

from support.processes import require_program


def compile_c(source, output, *flags):
    argv = [require_program("gcc"), "-w", "-xc", "-", "-xnone", "-Wl,--hash-style=gnu", "-o", output, *flags]
    subprocess.run(argv, input=source, text=True, check=True)
    return output


def compile_library(source, folder):
    return compile_c(source, folder / "libsample.so", "-shared", "-fPIC")
