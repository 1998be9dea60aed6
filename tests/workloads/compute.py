"""Computes three times as long under one caller as under another, and says how long."""

import time


def spend(nanos: int) -> int:
    began = time.thread_time_ns()
    while time.thread_time_ns() - began < nanos:
        value = 0
        for step in range(20_000):
            value += step * step
    return time.thread_time_ns() - began


def price_orders() -> int:
    return spend(150_000_000)


def render_page() -> int:
    return spend(50_000_000)


rounds = [(price_orders(), render_page()) for _ in range(10)]
print("price_orders", sum(pricing for pricing, _ in rounds))
print("render_page", sum(rendering for _, rendering in rounds))
