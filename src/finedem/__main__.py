from finedem.cli.app import main

main()
