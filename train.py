"""Learns a model from unlabelled photos. `python train.py --help` lists the keys."""

from hstorch.cli.train import main

if __name__ == "__main__":
    raise SystemExit(main())
