"""Waits 20 times for 20 ms, below two Python functions."""

import time


def wait_for_stock() -> None:
    time.sleep(0.02)


def place_order() -> None:
    wait_for_stock()


for _ in range(20):
    place_order()
