"""`python -m deciderflow.cli`, by which the server's pages run commands."""

from deciderflow.cli.main import main

if __name__ == "__main__":
    main()
