"""Runs a list of recipes in one process, alone or under torchrun: `in_parallel.py JSON`."""

import importlib
import json
import sys

from vmt.train.stepper import Stepper

take = Stepper.take


class Stop(Exception):
    pass


def run(recipe, arguments, stop=None):
    def counted(self, batch):
        if self.step == stop:
            raise Stop
        return take(self, batch)

    Stepper.take = counted
    try:
        importlib.import_module(f"recipes.{recipe}").main(arguments.split())
    except Stop:
        pass
    finally:
        Stepper.take = take


if __name__ == "__main__":
    for job in json.loads(sys.argv[1]):
        run(*job)
