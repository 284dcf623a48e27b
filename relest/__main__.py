"""The entry point, with the process-wide settings that a library must not change."""

import gc
import io
import os
import signal
import sys


def run() -> None:
    """Configure the process, and run the command line."""
    gc.disable()  # imports and JSON parsing allocate many objects, and few reference cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and all matrices are small
    for name in ("SIGTERM", "SIGHUP"):  # exit by exception, so that temporary files are deleted
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP
            signal.signal(number, lambda signal_number, frame: sys.exit(128 + signal_number))
    if sys.stdout and isinstance(sys.stdout.buffer, io.RawIOBase):
        # With PYTHONUNBUFFERED, a partial write to stdout raises no error.
        buffer = io.BufferedWriter(sys.stdout.buffer)
        sys.stdout = io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors)
    try:
        from relest.cli.main import main

        main(prog_name="relest")
    except KeyboardInterrupt:  # during the import
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # interpreter shutdown would otherwise traverse every object


if __name__ == "__main__":
    run()
