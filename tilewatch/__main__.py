from tilewatch.cli.main import main

main()
