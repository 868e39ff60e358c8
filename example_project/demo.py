"""Runs the shop with Redis, three workers and the admin, and deploys in the middle of a job."""

import argparse
import os
import shlex
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import FrameType

import django
from django.core.management import call_command

import services

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=order_count, default=20_000, help="default: %(default)s")
    orders = parser.parse_args().orders
    for signum in STOP_SIGNALS:
        signal.signal(signum, stop)

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shop-demo-")))
        redis_port = services.free_port()
        redis = services.redis(redis_port, directory)
        stack.enter_context(services.running(redis))
        redis.wait_for_port(redis_port)
        print(f"Started {redis.name}. Filling the shop...", flush=True)

        variables = {
            "SHOP_DATA_DIR": str(directory),
            "SHOP_REDIS_URL": f"redis://{services.HOST}:{redis_port}/0",
        }
        os.environ.update(variables, DJANGO_SETTINGS_MODULE="config.settings")
        django.setup()
        call_command("migrate", verbosity=0)
        call_command("seed", orders=orders)

        web_port = services.free_port()
        web_server = services.web_server(web_port, directory)
        workers = [services.worker(number, directory) for number in (1, 2, 3)]
        stack.enter_context(services.running(web_server, *workers))
        web_server.wait_for_port(web_port)

        # It uses models, which can be imported only now.
        import tour

        tour.run(
            site=f"http://{services.HOST}:{web_port}",
            manage=shlex.join(["env", *map("=".join, variables.items()), *services.MANAGE]),
            workers=workers,
            servers=[redis, web_server],
        )


def order_count(text: str) -> int:
    if int(text) < 1000:
        raise argparse.ArgumentTypeError("the backfill needs at least 1000 to be watched")
    return int(text)


def stop(signum: int, frame: FrameType | None) -> None:
    # A second signal must not cut the clean-up short.
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit()


if __name__ == "__main__":
    main()
