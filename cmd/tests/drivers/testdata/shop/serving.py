"""The loop that the Python applications share. shop_test.go describes the requests."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

SHOPS = int(os.environ["SHOPS"])


def expect(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def serve(handle, extras):
    with ThreadPoolExecutor(SHOPS) as threads:
        for request in map(str.strip, sys.stdin):
            if request == "extras":
                extras()
                print("ok", flush=True)
            else:
                answers = threads.map(handle, [request] * SHOPS, range(SHOPS))
                print(", ".join(" ".join(map(str, answer)) for answer in answers), flush=True)
