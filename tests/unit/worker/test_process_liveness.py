import subprocess
import sys

import psutil
import pytest
from helpers import wait_until

from minimr.util.pidfile import is_alive

EXIT_MAIN_THREAD = """
import ctypes, os, threading
threading.Thread(target=lambda: os._exit(len(os.read(0, 1)))).start()
ctypes.CDLL(None).pthread_exit(None)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has zombies with running threads")
def test_process_is_alive_until_its_parent_can_reap_it():
    with subprocess.Popen([sys.executable, "-c", EXIT_MAIN_THREAD], stdin=subprocess.PIPE) as child:
        process = psutil.Process(child.pid)
        wait_until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        assert child.poll() is None
        assert is_alive(process)

        child.stdin.close()
        wait_until(lambda: not is_alive(process))
        assert child.poll() == 0
