"""`python -m clew` is the `clew` command."""

from clew.adapters.cli.main import main

if __name__ == "__main__":
    main()
