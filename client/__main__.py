from minimr.client.cli.main import main

main()
