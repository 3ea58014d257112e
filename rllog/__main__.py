"""`python -m rllog`, which is the `rllog` command of that Python's environment."""

from .cli import main

if __name__ == "__main__":
    main()
