from iwae.cli.main import main

main()
