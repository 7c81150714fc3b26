"""Tasks that workers can import."""

import os
import time

from sheetml.errors import SheetmlError


def get_seed_and_pid(item, seed):
    return item, seed, os.getpid()


def sleep_and_get_pid(item, seed):
    time.sleep(0.02)
    return os.getpid()


def exit_on_item_three(item, seed):
    if item == 3:
        os._exit(1)
    return item


def raise_error(item, seed):
    raise SheetmlError("Invalid item.")
