"""Runs `python -m MODULE ARGUMENT...` only until the module has accepted its arguments."""

import argparse
import runpy
import sys


def parse_and_stop(parser, parse=argparse.ArgumentParser.parse_args):
    parse(parser)
    sys.exit()


if __name__ == "__main__":
    _, flag, *sys.argv = sys.argv
    assert flag == "-m"
    argparse.ArgumentParser.parse_args = parse_and_stop
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
