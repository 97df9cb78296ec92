"""Run as a script: runs the command in its arguments, and prints its exit code, wall time, CPU time and peak memory.

A process starts with its parent's peak memory on its record, so a command has to be started by one as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    began, quiet = time.monotonic(), [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
    cpu_s, memory_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(os.waitstatus_to_exitcode(status), time.monotonic() - began, cpu_s, memory_mb)
