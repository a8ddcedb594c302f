"""`python -m minimr`, for when pip's scripts are not on the PATH."""

from minimr.client.cli.main import main

main()
