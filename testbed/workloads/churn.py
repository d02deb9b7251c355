"""Starts many short processes: Python, which the agent sets up for, and a plain program.

Each line on standard input gives a number to start, and is answered with "done".
"""

import subprocess
import sys

COMMANDS = [
    [sys.executable, "-I", "-S", "-c", "import time; time.sleep(0.005)"],
    ["/bin/sh", "-c", "exec /bin/true"],
]

if __name__ == "__main__":
    print("ready", flush=True)
    for line in sys.stdin:
        for index in range(int(line)):
            subprocess.run(COMMANDS[index % 2], check=True)
        print("done", flush=True)
