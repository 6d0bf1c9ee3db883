"""Applies a learnt model to photos. `python infer.py --help` lists the keys."""

from hstorch.cli.infer import main

if __name__ == "__main__":
    raise SystemExit(main())
